// The list of data sets, and the page that shows one with its first rows.
import { call, path, withQuery } from "../api.js";
import { bytes, time } from "../format.js";
import { Ask, Card, Loaded, Pager, Table, Title, Warnings } from "../parts.js";
import { SLOW, useAnswer } from "../polling.js";
import { go, link } from "../routing.js";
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
    <${Card}><${Uploader} onDone=${({ id }) => go(link(["datasets", id]))} /><//>
    <${Loaded} of=${useAnswer(withQuery("v1/datasets", { after: query.after, limit: 25 }), SLOW)}
      >${table}<//
    >`;
}

export function DatasetPage({ id }) {
  const url = path`v1/datasets/${id}`;
  const state = useAnswer(url, 100 * SLOW);
  const remove = async () => {
    await call("DELETE", url);
    go(link(["datasets"]));
  };
  const rows = (dataset) =>
    html`<p class="faint">
        <code>${id}</code> · ${bytes(dataset.size_bytes)} · ${time(dataset.created_at)}
      </p>
      <${Warnings} texts=${dataset.warnings} />
      <${Card} title="First rows">
        <${Table}
          label="First rows"
          columns=${dataset.columns.map((name, index) => [name || "(no name)", (row) => row[index]])}
          rows=${dataset.rows}
          empty="The file needs a format. Choose “Train on it” to set one, and see its columns."
        />
      <//>`;
  return html`<${Title} text=${state.data?.name ?? "Data set"}>
      ${
        state.data &&
        html`<a class="button primary" href=${link(["new"], { dataset: id })}>Train on it</a>
          <${Ask} text="Delete" question="Delete this data set for good?" action=${remove} />`
      }
    <//>
    <${Loaded} of=${state}>${rows}<//>`;
}
