// The list of data sets, and the page that shows one with its first rows.
import { call, path, withQuery } from "../api.js";
import { Ask } from "../dialog.js";
import { bytes, time } from "../format.js";
import { RelatedJobs } from "../job/related.js";
import { Card, Loaded, Pager, Table, Title, Warnings } from "../parts.js";
import { SLOW, useAnswer } from "../polling.js";
import { link } from "../routing.js";
import { useRights } from "../session.js";
import { FormatForm, inFormWords } from "../spec/file_step.js";
import { Uploader } from "../uploader.js";
import { html } from "../view.js";

export function DatasetsPage({ query }) {
  const columns = [
    ["File", (x) => html`<a href=${link(["datasets", x.id])}>${x.name}</a>`, "text"],
    ["Id", (x) => html`<code>${x.id}</code>`],
    ["Size", (x) => bytes(x.size_bytes)],
    ["Uploaded", (x) => time(x.created_at)],
  ];
  const table = ({ items, next }) =>
    html`<${Card}
        ><${Table}
          label="Data sets"
          columns=${columns}
          rows=${items}
          empty="Nothing is uploaded yet." /><//
      ><${Pager} next=${next} />`;
  return html`<${Title} text="Data sets" />
    ${useRights().may("train") && html`<${Card}><${Uploader} hrefOf=${(id) => link(["datasets", id])} /><//>`}
    <${Loaded} of=${useAnswer(withQuery("v1/datasets", { after: query.after, limit: 25 }), SLOW)}
      >${table}<//
    >`;
}

export function DatasetPage({ id }) {
  const [url, { may, mayDelete }] = [path`v1/datasets/${id}`, useRights()];
  const state = useAnswer(url, 100 * SLOW);
  const remove = async () => {
    await call("DELETE", url);
    return { said: "The data set is deleted.", href: link(["datasets"]) };
  };
  const rows = (dataset) =>
    html`<p class="faint">
        <code>${id}</code> · ${bytes(dataset.size_bytes)} · ${time(dataset.created_at)}
        ${dataset.created_by && ` · by ${dataset.created_by}`}
      </p>
      <${Warnings} texts=${dataset.warnings.map(inFormWords)} />
      <${Card} title="First rows">
        <${Table}
          label="First rows"
          columns=${dataset.columns.map((name, index) => [name || "(no name)", (row) => row[index]])}
          rows=${dataset.rows}
          empty="The file cannot be read until its format is set."
        />
        ${may("train") && html`<${FormatForm} dataset=${dataset} isOpen=${!dataset.rows.length} />`}
      <//>
      <${RelatedJobs} title="Jobs that use it" filter=${{ dataset_id: id }} empty="None does." />`;
  return html`<${Title} text=${state.data?.name ?? "Data set"}>
      ${
        state.data &&
        may("train") &&
        html`<a class="button primary" href=${link(["new"], { dataset: id })}>Train on it</a>
          ${mayDelete(state.data) && html`<${Ask} text="Delete" question="Delete this data set for good?" action=${remove} />`}`
      }
    <//>
    <${Loaded} of=${state}>${rows}<//>`;
}
