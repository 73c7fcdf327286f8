// The page that creates a job, from a file by way of a suggested spec, or from another job.
import { useAction } from "../actions.js";
import { call, path } from "../api.js";
import { focusOn } from "../focus.js";
import { bytes, time } from "../format.js";
import { Field } from "../forms.js";
import { Card, JobLink, Loaded, Title, Warnings } from "../parts.js";
import { SLOW, useAnswer, useCheck } from "../polling.js";
import { adjust, link } from "../routing.js";
import { presentSpec } from "../spec/documents.js";
import { useDraft } from "../spec/draft.js";
import { Columns, FormatForm, inFormWords } from "../spec/file_step.js";
import { Goal, goalOf } from "../spec/goal.js";
import { JobForm } from "../spec/submitting.js";
import { useStored } from "../stored.js";
import { Uploader } from "../uploader.js";
import { html, useEffect, useRef, useState } from "../view.js";

const OUTDATED =
  "The goal or the file's format has changed since this spec was suggested. Choose “Suggest a spec” again. Your edits will stay.";

function FromFile({ dataset }) {
  const url = path`v1/datasets/${dataset.id}`;
  const [{ given, suggestion, asked }, change] = useStored(`goal/${dataset.id}`, {
    given: { kind: "label" },
  });
  const draft = useDraft(`new/${dataset.id}`, suggestion?.spec ?? {});
  const request = { ...goalOf(given), format: dataset.format };
  const { data, error, isCurrent } = useCheck(`${url}/columns`, { format: dataset.format });
  const [run, action] = useAction(JSON.stringify([request, draft.jsonFault]));
  const [heading, [suggestions, setSuggestions]] = [useRef(), useState(0)];
  useEffect(() => {
    if (!suggestions) return;
    focusOn(heading.current, { preventScroll: true });
    heading.current.scrollIntoView();
  }, [suggestions]);
  const suggest = async () => {
    if (draft.jsonFault) throw new Error("First mend the JSON below, or discard your edits.");
    const answer = await call("POST", `${url}/suggest`, request);
    change({ suggestion: answer, asked: JSON.stringify(request) });
    setSuggestions(suggestions + 1);
  };
  const columns = isCurrent ? { data, error: error && inFormWords(error.message) } : {};
  const names = data?.columns.filter((x) => !x.unusable).map((x) => x.name);
  const advice = JSON.stringify([data?.warnings, suggestion?.left_out]);
  return html`<${Card} title="Its columns">
      <div class="stack">
        <${Loaded} of=${columns}>${(found) => html`<${Columns} found=${found} />`}<//>
        <${FormatForm} dataset=${dataset} isOpen=${/data\.format/.test(advice) || Boolean(error)} />
      </div>
    <//>
    ${names && html`<${Goal} names=${names} given=${given} setGiven=${(next) => change({ given: next })} onSubmit=${() => run(suggest)} ...${action} />`}
    ${
      suggestion &&
      html`<section>
        <h2 ref=${heading}>3. The spec</h2>
        <p class="faint">It should train well as it stands. Change whatever you know better.</p>
        <${Warnings}
          texts=${suggestion.warnings.filter((x) => !data?.warnings.includes(x)).map(inFormWords)}
        />
        ${Object.entries(suggestion.left_out).map(([name, why]) => html`<p>Left out <code>${name}</code>: ${inFormWords(why)}.</p>`)}
        <${JobForm}
          draft=${draft}
          comments=${suggestion.comments}
          stop=${asked !== JSON.stringify(request) && OUTDATED}
        />
      </section>`
    }`;
}

function FromJob({ job }) {
  return html`<p>A copy of <${JobLink} id=${job.id}>${job.name}<//>, which starts from step 0.</p>
    <${JobForm} draft=${useDraft(`clone/${job.id}`, presentSpec(job))} />`;
}

function FileChoice({ dataset, edits }) {
  const uploads = useAnswer("v1/datasets", SLOW).data?.items ?? [];
  const options = [
    ["", "Choose…"],
    ...uploads.map((x) => [x.id, `${x.name} (${bytes(x.size_bytes)}, ${time(x.created_at)})`]),
  ];
  return html`<${Card} title="1. The data">
    <div class="grid">
      <${Uploader} hrefOf=${(id) => link(["new"], { dataset: id })} work=${`${dataset} ${edits}`} />
      ${uploads.length > 0 && html`<${Field} label="Or take an earlier upload" options=${options} value=${dataset ?? ""} set=${(id) => adjust({ dataset: id })} />`}
    </div>
  <//>`;
}

export function NewJobPage({ query: { clone, dataset } }) {
  const [edits, setEdits] = useState(0);
  const url = clone ? path`v1/jobs/${clone}` : dataset ? path`v1/datasets/${dataset}` : null;
  const source = useAnswer(url, 100 * SLOW);
  const form = (found) =>
    clone
      ? html`<${FromJob} key=${clone} job=${found} />`
      : html`<${FromFile} key=${dataset} dataset=${found} />`;
  return html`<${Title} text="New job" />
    ${!clone && html`<${FileChoice} dataset=${dataset} edits=${edits} />`}
    <div class="stack" onInput=${() => setEdits(edits + 1)}>
      ${url && html`<${Loaded} of=${source}>${form}<//>`}
    </div>`;
}
