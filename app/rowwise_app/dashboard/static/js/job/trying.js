// The form that sends one typed row to a job's model, for a prediction or recommendations.
import { useAction } from "../actions.js";
import { call, path } from "../api.js";
import * as format from "../format.js";
import { faultsAt, Field, Form, restOf } from "../forms.js";
import { splitList } from "../lists.js";
import { Card, Problem, Table } from "../parts.js";
import { SLOW, useAnswer } from "../polling.js";
import { pointerOf } from "../spec/documents.js";
import { html, useEffect, useState } from "../view.js";

/** Returns `all` input columns of a spec, and the `ids` among them that can be recommended. */
function columnsOf({ data, embedding }) {
  const features = Object.entries(embedding.features);
  const isSingle = ([, how]) => !(how.separator || how.weight_column || how.max_sequence_length);
  const weights = features.map(([, how]) => how.weight_column).filter(Boolean);
  const all = [
    ...embedding.columns,
    ...features.map(([name]) => name),
    ...weights,
    ...data.numeric,
    ...(data.history ? [data.user, "history"] : []),
  ];
  return {
    all: [...new Set(all)],
    stored: [
      data.item_features ?? [],
      data.user_features ?? [],
      data.history ? "history" : [],
    ].flat(),
    ids: [...embedding.columns, ...features.filter(isSingle).map(([name]) => name)],
  };
}

/** Fetches the training file's first row. It fails unless that is an upload. */
async function exampleOf({ data }) {
  const [first] = [data.train].flat();
  const { columns, rows } = await call("GET", path`v1/datasets/${first.source ?? first}`);
  return new Map(columns.map((name, index) => [name, rows[0]?.[index]?.trim() ?? ""]));
}

function Answer({ answer, spec }) {
  const unknown = Object.keys(answer.unknown_ids);
  const caveat =
    unknown.length > 0 &&
    html`<small class="caution">Blank, or unknown to the model: ${unknown.join(", ")}.</small>`;
  if (answer.predictions) {
    const [prediction] = answer.predictions;
    const labels = spec.data.labels ?? { [spec.data.label]: spec.data };
    const line = ([name, { task, positive_label: positive }]) => {
      const what = {
        binary: `Probability of ${[positive ?? name].flat().join(" or ")}`,
        regression: `Predicted ${name}`,
        retrieval: "Score",
      }[task];
      return html`<p>
        ${what}: <strong>${format.prediction(prediction[name] ?? prediction)}</strong>
      </p>`;
    };
    return [Object.entries(labels).map(line), caveat];
  }
  const columns = [
    [answer.column, (x) => x.id, "text"],
    [answer.similar ? "Cosine" : "Score", (x) => format.prediction(x.score)],
  ];
  return html`${caveat}<${Table}
      label=${answer.similar ? "Similar items" : "Recommendations"}
      columns=${columns}
      rows=${(answer.similar ?? answer.recommendations)[0]}
      empty="No item is left to list."
    />`;
}

export function Trying({ job }) {
  const { all, ids, stored } = columnsOf(job.spec);
  const [[typed, setTyped], [example, setExample]] = [useState(new Map()), useState(new Map())];
  const [chosen, setColumn] = useState(job.spec.data.item);
  const layout = useAnswer(path`v1/jobs/${job.id}/layout`, 100 * SLOW).data;
  const tables = layout?.tables ?? [];
  const rowsOf = (id) => tables.find((table) => table.columns.includes(id))?.rows ?? 0;
  const column = chosen ?? ids.toSorted((one, other) => rowsOf(other) - rowsOf(one))[0];
  const [rankBy, setRankBy] = useState("");
  const [excluded, setExcluded] = useState("");
  const [[search, setSearch], [reranker, setReranker]] = [useState(""), useState("")];
  const labels = Object.keys(job.spec.data.labels ?? {});
  useEffect(() => {
    exampleOf(job.spec).then(setExample, () => {});
  }, [job.id]);
  const textOf = (name) => typed.get(name) ?? example.get(name) ?? "";
  // A model from an earlier release did not keep its decimal mark.
  const hasCommas = (name) =>
    job.spec.data.format.decimal === "," &&
    job.spec.data.numeric.includes(name) &&
    !layout?.notations[name];
  const cellOf = (name) => (hasCommas(name) ? textOf(name).replace(",", ".") : textOf(name));
  const isHistory = (name) => name === "history" && job.spec.data.history;
  const valueOf = (name) => (isHistory(name) ? splitList(cellOf(name)) : cellOf(name) || null);
  const hintOf = (name) =>
    stored.includes(name) &&
    `${isHistory(name) ? "Item ids with commas between them, oldest first. " : ""}Leave it blank for what the model has stored.`;
  const given = all.filter((name) => cellOf(name) || !stored.includes(name));
  const rows = [Object.fromEntries(given.map((name) => [name, valueOf(name)]))];
  const wanted = {
    rows,
    column,
    rank_by: rankBy || undefined,
    exclude: splitList(excluded),
    approximate: Boolean(search),
    rerank: reranker.trim() ? { model: reranker.trim() } : undefined,
  };
  // An answer, like an error, shows only for as long as the form holds what was asked.
  const [asked, [last, setLast]] = [JSON.stringify(wanted), useState({})];
  const answer = last.asked === asked && last.answer;
  const [run, { isBusy, error }] = useAction(asked);
  const ask = (action, body) =>
    run(async () => {
      setLast({});
      setLast({ asked, answer: await call("POST", path`v1/jobs/${job.id}/${action}`, body) });
    });
  const inRow = (name) => pointerOf(["rows", "0", name]);
  const field = (name) =>
    html`<${Field}
      label=${name}
      value=${textOf(name)}
      set=${(text) => setTyped(new Map(typed).set(name, text))}
      hint=${hintOf(name)}
      faults=${faultsAt(error, inRow(name))}
    />`;
  return html`<${Card} title="Try the model">
    <${Form} class="stack" onSubmit=${() => ask("predict", { rows })}>
      <div class="form-grid">${all.map(field)}</div>
      <div class="row fields">
        <button class="primary" aria-disabled=${Boolean(isBusy)}>Predict</button>
        ${
          ids.length > 0 &&
          html`<button
              type="button"
              aria-disabled=${Boolean(isBusy)}
              onClick=${() => ask("recommend", wanted)}
            >
              Recommend
            </button>
            <button
              type="button"
              aria-disabled=${Boolean(isBusy)}
              onClick=${() => ask("similar", { ids: [cellOf(column)], column })}
            >
              Find similar
            </button>
            <${Field}
              label="Column to recommend"
              value=${column}
              set=${setColumn}
              options=${ids.map((id) => [id])}
            />
            <${Field}
              label="Items to leave out"
              placeholder="a, b, c"
              value=${excluded}
              set=${setExcluded}
            />
            <${Field}
              label="Search"
              value=${search}
              set=${setSearch}
              options=${[
                ["", "Exact"],
                ["index", "Approximate"],
              ]}
            />
            <${Field} label="Rerank with the model" value=${reranker} set=${setReranker} />
            ${
              labels.length > 1 &&
              html`<${Field}
                label="Rank by"
                value=${rankBy}
                set=${setRankBy}
                options=${[["", "The weightiest label"], ...labels.map((label) => [label])]}
              />`
            }`
        }
      </div>
      <${Problem} error=${restOf(error, all.map(inRow))} />
      <div role="status">
        ${isBusy ? "Asking the model… The first answer takes a few seconds." : answer && html`<${Answer} answer=${answer} spec=${job.spec} />`}
      </div>
    <//>
  <//>`;
}
