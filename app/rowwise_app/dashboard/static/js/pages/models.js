// The list of model names, and the page that shows one with its history.
import { call, path, withQuery } from "../api.js";
import { Ask } from "../dialog.js";
import { NONE, time } from "../format.js";
import { Card, JobSummary, Loaded, Pager, Table, Title } from "../parts.js";
import { useAnswer } from "../polling.js";
import { link } from "../routing.js";
import { useRights } from "../session.js";
import { html, useState } from "../view.js";

const JOB = ["Job", (x) => html`<${JobSummary} job=${x.job} />`, "text"];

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

/** Rolls a name back to the job that its dialog names, or else not at all. */
function RollBack({ model }) {
  const [seen, setSeen] = useState(model); // As it was when the dialog opened.
  const rollBack = async () => {
    const { id, name } = seen.rolls_back_to;
    const expected = { expected_version: seen.version, expected_job_id: id };
    await call("POST", path`v1/models/${model.name}/rollback`, expected);
    return { said: `${model.name} points at ${name} again.` };
  };
  return html`<${Ask}
    text="Roll back"
    question="Point ${model.name} at its earlier job?"
    disabled=${!model.rolls_back_to}
    onOpen=${() => setSeen(model)}
    action=${rollBack}
  >
    <p>
      It goes from <${JobSummary} job=${seen.job} /> back to
      <${JobSummary} job=${seen.rolls_back_to} />.
    </p>
    ${
      model.version !== seen.version &&
      html`<p class="notice caution" role="status">
        The name has moved meanwhile, and now points at <${JobSummary} job=${model.job} />.
      </p>`
    }
  <//>`;
}

export function ModelPage({ id }) {
  const [url, { may }] = [path`v1/models/${id}`, useRights()];
  const state = useAnswer(url);
  const remove = async () => {
    await call("DELETE", url);
    return { said: `The name ${id} is deleted.`, href: link(["models"]) };
  };
  const history = (model) => {
    const version = (x) =>
      html`${x.version} ${x.version === model.version && html`<span class="good">serving</span>`}`;
    const columns = [
      ["Version", version],
      JOB,
      ["Switched", (x) => time(x.created_at)],
      model.history.some((x) => x.created_by) && ["By", (x) => x.created_by ?? NONE],
    ];
    return html`<p>Call it at <code>POST /${url}/predict</code> or <code>/recommend</code>.</p>
      <${Card} title="History"
        ><${Table} label="History" columns=${columns} rows=${model.history.toReversed()}
      /><//>`;
  };
  return html`<${Title} text=${id}>
      ${
        state.data &&
        may("admin") &&
        html`<${RollBack} model=${state.data} />
          <${Ask} text="Delete" question="Delete this name?" action=${remove}
            ><p>Requests to it will fail. Its jobs stay.</p><//
          >`
      }
    <//>
    <${Loaded} of=${state}>${history}<//>`;
}
