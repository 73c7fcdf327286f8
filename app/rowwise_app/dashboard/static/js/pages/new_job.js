// The page that creates a job, from a file by way of a suggested spec, or from another job.
import { call, path } from "../api.js";
import { bytes, time } from "../format.js";
import { Card, Field, Form, JobLink, Loaded, Problem, Title, Warnings } from "../parts.js";
import { SLOW, useAction, useAnswer } from "../polling.js";
import { adjust } from "../routing.js";
import { Draft } from "../spec/draft.js";
import { Columns, FormatForm, useColumns } from "../spec/file_step.js";
import { Uploader } from "../uploader.js";
import { html, useState } from "../view.js";

const GOALS = [
  ["label", "Predict a column"],
  ["retrieval", "Recommend items, from rows of what users chose"],
];

function Goal({ names, given, setGiven, onSubmit, isBusy, error }) {
  const bound = (key) => ({
    value: given[key] ?? "",
    set: (value) => setGiven({ ...given, [key]: value }),
  });
  const column = (key, label, hint) =>
    html`<${Field}
      key=${key}
      label=${label}
      hint=${hint}
      required
      options=${[["", "Choose…"], ...names.map((name) => [name])]}
      ...${bound(key)}
    />`;
  const positives = given.positive?.split("\n").filter((line) => line.trim());
  const goal =
    given.kind === "label"
      ? { label: given.label, positive_label: positives?.length ? positives : null }
      : { user: given.user, item: given.item };
  return html`<${Card} title="2. What the model is for">
    <${Form} class="stack" onSubmit=${() => onSubmit({ ...goal, time: given.time || null })}>
      <div class="form-grid">
        <${Field} label="Goal" options=${GOALS} ...${bound("kind")} />
        ${
          given.kind === "label"
            ? [
                column("label", "Column to predict", "A number, or one of two classes."),
                html`<${Field}
                  label="Positive labels"
                  hint="One on each line. Needed only if it has more than two classes."
                  lines="2"
                  ...${bound("positive")}
                />`,
              ]
            : [column("user", "User column"), column("item", "Item column")]
        }
        <${Field}
          label="Time column"
          hint="If you choose one, the latest rows are held out, and a recommender learns from the order of the items."
          options=${[["", "None"], ...names.map((name) => [name])]}
          ...${bound("time")}
        />
      </div>
      <${Problem} error=${error} />
      <div><button class="primary" disabled=${isBusy}>Suggest a spec</button></div>
    <//>
  <//>`;
}

function FromFile({ dataset }) {
  const [format, setFormat] = useState({});
  const [given, setGiven] = useState({ kind: "label" }); // Kept while the file is read again.
  const [suggestion, setSuggestion] = useState(null);
  const [columns, [run, action]] = [useColumns(dataset, format), useAction()];
  const suggest = (goal) =>
    run(async () => {
      setSuggestion(null);
      setSuggestion(await call("POST", path`v1/datasets/${dataset}/suggest`, { ...goal, format }));
    });
  const reread = (next) => {
    setSuggestion(null);
    setFormat(next);
  };
  return html` <${Card} title="Its columns">
      <div class="stack">
        <${Loaded} of=${columns}>${(found) => html`<${Columns} found=${found} />`}<//>
        <${FormatForm} onChange=${reread} isOpen=${Boolean(columns.error)} />
      </div>
    <//>
    ${columns.data && html`<${Goal} names=${columns.data.columns.filter((x) => !x.unusable).map((x) => x.name)} given=${given} setGiven=${setGiven} onSubmit=${suggest} ...${action} />`}
    ${
      suggestion &&
      html`<section>
        <h2>3. The spec</h2>
        <p class="faint">It should train well as it stands. Change whatever you know better.</p>
        <${Warnings}
          texts=${suggestion.warnings.filter((x) => !columns.data?.warnings.includes(x))}
        />
        ${Object.entries(suggestion.left_out).map(([name, why]) => html`<p>Left out <code>${name}</code>: ${why}.</p>`)}
        <${Draft} first=${suggestion.spec} comments=${suggestion.comments} />
      </section>`
    }`;
}

function FromJob({ id }) {
  const draft = (job) =>
    html`<p>A copy of <${JobLink} id=${id}>${job.name}<//>, which starts from step 0.</p>
      <${Draft} first=${job.spec} />`;
  return html`<${Loaded} of=${useAnswer(path`v1/jobs/${id}`, 100 * SLOW)}>${draft}<//>`;
}

function FileChoice({ dataset }) {
  const uploads = useAnswer("v1/datasets", SLOW).data?.items ?? [];
  const options = [
    ["", "Choose…"],
    ...uploads.map((x) => [x.id, `${x.name} (${bytes(x.size_bytes)}, ${time(x.created_at)})`]),
  ];
  return html`<${Card} title="1. The data">
    <div class="grid">
      <${Uploader} onDone=${({ id }) => adjust({ dataset: id })} />
      ${uploads.length > 0 && html`<${Field} label="Or take an earlier upload" options=${options} value=${dataset ?? ""} set=${(id) => adjust({ dataset: id })} />`}
    </div>
  <//>`;
}

export function NewJobPage({ query: { clone, dataset } }) {
  return html`<${Title} text="New job" />
    ${clone ? html`<${FromJob} key=${clone} id=${clone} />` : html`<${FileChoice} dataset=${dataset} />${dataset && html`<${FromFile} key=${dataset} dataset=${dataset} />`}`}`;
}
