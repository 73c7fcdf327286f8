// The list of model names, and the page that shows one with its history.
import { call, path, withQuery } from "../api.js";
import { time } from "../format.js";
import { Ask, Card, JobLink, Loaded, Pager, Table, Title } from "../parts.js";
import { useAnswer } from "../polling.js";
import { go, link } from "../routing.js";
import { html } from "../view.js";

const JOB = ["Job", (x) => html`<${JobLink} id=${x.job_id} />`];

export function ModelsPage({ query }) {
  const columns = [
    ["Name", (x) => html`<a href=${link(["models", x.name])}>${x.name}</a>`, "text"],
    JOB,
    ["Version", (x) => x.version],
    ["Switched", (x) => time(x.updated_at)],
  ];
  const empty = "No names yet. On the page of a job that has ended, choose “Serve by name”.";
  const table = ({ items, next }) =>
    html`<${Card}><${Table} label="Models" columns=${columns} rows=${items} empty=${empty} /><//
      ><${Pager} next=${next} />`;
  return html`<${Title} text="Models" /><${Loaded}
      of=${useAnswer(withQuery("v1/models", { after: query.after }))}
      >${table}<//
    >`;
}

export function ModelPage({ id }) {
  const url = path`v1/models/${id}`;
  const state = useAnswer(url);
  const remove = async () => {
    await call("DELETE", url);
    go(link(["models"]));
  };
  const history = (model) => {
    const version = (x) =>
      html`${x.version} ${x.version === model.version && html`<span class="good">serving</span>`}`;
    return html`<p>Call it at <code>POST /${url}/predict</code> or <code>/recommend</code>.</p>
      <${Card} title="History"
        ><${Table}
          label="History"
          columns=${[["Version", version], JOB, ["Switched", (x) => time(x.created_at)]]}
          rows=${model.history.toReversed()}
      /><//>`;
  };
  return html`<${Title} text=${id}>
      ${
        state.data &&
        html`<${Ask}
            text="Roll back"
            question="Point the name at the job before?"
            action=${() => call("POST", `${url}/rollback`)}
          />
          <${Ask} text="Delete" question="Delete this name?" action=${remove}
            ><p>Requests to it will fail. Its jobs stay.</p><//
          >`
      }
    <//>
    <${Loaded} of=${state}>${history}<//>`;
}
