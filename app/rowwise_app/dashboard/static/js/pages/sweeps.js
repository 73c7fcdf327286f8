// The list of sweeps, and the page that shows one with its trials.
import { call, path, withQuery } from "../api.js";
import { Ask } from "../dialog.js";
import * as format from "../format.js";
import {
  Card,
  Facts,
  JobLink,
  Loaded,
  Pager,
  Problem,
  Status,
  Table,
  Title,
  Warnings,
} from "../parts.js";
import { useAnswer } from "../polling.js";
import { link } from "../routing.js";
import { useRights } from "../session.js";
import { html } from "../view.js";

const COMPARED = 8;
const progressOf = (sweep) =>
  `${sweep.trials.filter((trial) => trial.status !== "running").length} of ${sweep.total_trials}`;

/** The status of a sweep or a trial. The API calls both `running` while they wait or stop. */
function Stage({ of: { status, waiting_for: waitingFor, is_stopping, cancel_requested } }) {
  if (status !== "running") return html`<${Status} status=${status} />`;
  if (is_stopping || cancel_requested) return html`<${Status} status="running" text="stopping" />`;
  return html`<${Status} status=${waitingFor ? "queued" : status} />
    ${waitingFor && html`<small>Waiting for: ${waitingFor}</small>`}`;
}

export function SweepsPage({ query }) {
  const columns = [
    ["Sweep", (x) => html`<a href=${link(["sweeps", x.id])}>${x.name}</a>`, "text"],
    ["Status", (x) => html`<${Stage} of=${x} />`, "text"],
    ["Trials ended", progressOf],
    ["Best score", (x) => format.score(x.best_metrics, x.monitor)],
    ["Created", (x) => format.time(x.created_at)],
  ];
  const empty = "No sweeps yet. To try a spec with many settings, choose “Sweep” on a job's page.";
  const table = ({ items, next }) =>
    html`<${Card}><${Table} label="Sweeps" columns=${columns} rows=${items} empty=${empty} /><//
      ><${Pager} next=${next} />`;
  return html`<${Title} text="Sweeps" /><${Loaded}
      of=${useAnswer(withQuery("v1/sweeps", { after: query.after, limit: 25 }))}
      >${table}<//
    >`;
}

/** Returns the trials by score. Only one that succeeded can win, so those come first. */
function bestFirst({ trials, monitor }) {
  const succeeded = ({ status }) => status === "succeeded";
  const score = ({ metrics }) => format.signed(metrics, monitor);
  return trials.toSorted(
    (one, other) =>
      succeeded(other) - succeeded(one) || score(other) - score(one) || one.number - other.number,
  );
}

function Sweep({ sweep }) {
  const [url, trials] = [path`v1/sweeps/${sweep.id}`, bestFirst(sweep)];
  const { may, mayDelete } = useRights();
  const compared = trials
    .map((trial) => trial.job_id)
    .filter(Boolean)
    .slice(0, COMPARED);
  const remove = async () => {
    await call("DELETE", url);
    return { said: "The sweep is deleted.", href: link(["sweeps"]) };
  };
  const columns = [
    [
      "Trial",
      (x) => (x.job_id ? html`<${JobLink} id=${x.job_id}>#${x.number}<//>` : `#${x.number}`),
    ],
    ["Status", (x) => html`<${Stage} of=${x} />`, "text"],
    [
      "Score",
      (x) =>
        html`${format.score(x.metrics, sweep.monitor)}
        ${x.number === sweep.best_trial && html`<strong class="good">winner</strong>`}`,
    ],
    ...Object.keys(sweep.space).map((pointer) => [
      pointer.split("/").slice(-2).filter(Boolean).join("."),
      (x) => format.value(x.values[pointer]),
    ]),
    trials.some((x) => x.error) && ["Error", (x) => x.error, "text"],
  ];
  const facts = [
    ["Status", html`<${Stage} of=${sweep} />`],
    ["Trials ended", progressOf(sweep), `${sweep.parallel} at a time`],
    [
      "Best score",
      sweep.best_job_id
        ? html`<${JobLink} id=${sweep.best_job_id}
            >${format.score(sweep.best_metrics, sweep.monitor)}<//
          >`
        : format.score(sweep.best_metrics, sweep.monitor),
      "on the validation rows, among the trials that succeeded",
    ],
    sweep.created_by && ["Started by", sweep.created_by],
  ];
  return html`<${Title} text=${sweep.name}>
      ${compared.length > 1 && html`<a class="button" href=${link(["compare"], { jobs: compared.join(",") })}>Compare the first ${compared.length}</a>`}
      ${
        sweep.ended_at
          ? mayDelete(sweep) &&
            html`<${Ask} key="delete" text="Delete" question="Delete this sweep?" action=${remove}
              ><p>Its jobs stay.</p><//
            >`
          : may("train") &&
            !sweep.cancel_requested &&
            html`<${Ask}
              key="cancel"
              text="Cancel sweep"
              question="Stop this sweep?"
              action=${() => call("POST", `${url}/cancel`)}
              ><p>Running trials stop at a checkpoint.</p><//
            >`
      }
    <//>
    <${Problem} error=${sweep.error} /><${Warnings} texts=${sweep.warnings} />
    <${Card}><${Facts} facts=${facts} /><//>
    <${Card} title="Trials: those that succeeded first, by score"
      ><${Table} label="Trials" columns=${columns} rows=${trials} empty="None has begun."
    /><//>`;
}

export function SweepPage({ id }) {
  const state = useAnswer(path`v1/sweeps/${id}`);
  return html`${!state.data && html`<${Title} text="Sweep" />`}<${Loaded} of=${state}
      >${(sweep) => html`<${Sweep} sweep=${sweep} />`}<//
    >`;
}
