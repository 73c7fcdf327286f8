// The list of sweeps, and the page that shows one with its trials.
import { call, path, withQuery } from "../api.js";
import * as format from "../format.js";
import {
  Ask,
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
import { go, link } from "../routing.js";
import { html } from "../view.js";

const COMPARED = 8;
const progressOf = (sweep) =>
  `${sweep.trials.filter((trial) => trial.status !== "running").length} of ${sweep.total_trials}`;

export function SweepsPage({ query }) {
  const columns = [
    ["Sweep", (x) => html`<a href=${link(["sweeps", x.id])}>${x.name}</a>`, "text"],
    ["Status", (x) => html`<${Status} status=${x.status} />`],
    ["Trials ended", progressOf],
    ["Best score", (x) => format.score(x.best_metrics, x.monitor)],
    ["Created", (x) => format.time(x.created_at)],
  ];
  const empty = html`No sweeps yet. <code>rowwise sweep FILE</code> tries a spec with many settings.`;
  const table = ({ items, next }) =>
    html`<${Card}><${Table} label="Sweeps" columns=${columns} rows=${items} empty=${empty} /><//
      ><${Pager} next=${next} />`;
  return html`<${Title} text="Sweeps" /><${Loaded}
      of=${useAnswer(withQuery("v1/sweeps", { after: query.after, limit: 25 }))}
      >${table}<//
    >`;
}

function bestFirst({ trials, monitor }) {
  const score = ({ metrics }) => format.signed(metrics, monitor);
  return trials.toSorted((one, other) => score(other) - score(one) || one.number - other.number);
}

function Sweep({ sweep }) {
  const [url, trials] = [path`v1/sweeps/${sweep.id}`, bestFirst(sweep)];
  const compared = trials
    .map((trial) => trial.job_id)
    .filter(Boolean)
    .slice(0, COMPARED);
  const remove = async () => {
    await call("DELETE", url);
    go(link(["sweeps"]));
  };
  const columns = [
    [
      "Trial",
      (x) => (x.job_id ? html`<${JobLink} id=${x.job_id}>#${x.number}<//>` : `#${x.number}`),
    ],
    ["Status", (x) => html`<${Status} status=${x.status} />`],
    ["Best score", (x) => format.score(x.metrics, sweep.monitor)],
    ...Object.keys(sweep.space).map((pointer) => [
      pointer.split("/").slice(-2).filter(Boolean).join("."),
      (x) => format.value(x.values[pointer]),
    ]),
    trials.some((x) => x.error) && ["Error", (x) => x.error, "text"],
  ];
  const facts = [
    ["Status", html`<${Status} status=${sweep.status} />`],
    ["Trials ended", progressOf(sweep), `${sweep.parallel} at a time`],
    [
      "Best score",
      sweep.best_job_id
        ? html`<${JobLink} id=${sweep.best_job_id}
            >${format.score(sweep.best_metrics, sweep.monitor)}<//
          >`
        : format.score(sweep.best_metrics, sweep.monitor),
      "on the validation rows",
    ],
  ];
  return html`<${Title} text=${sweep.name}>
      ${compared.length > 1 && html`<a class="button" href=${link(["compare"], { jobs: compared.join(",") })}>Compare the best ${compared.length}</a>`}
      ${
        sweep.ended_at
          ? html`<${Ask} key="delete" text="Delete" question="Delete this sweep?" action=${remove}
              ><p>Its jobs stay.</p><//
            >`
          : html`<${Ask}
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
    <${Card} title="Trials, best first"
      ><${Table} label="Trials" columns=${columns} rows=${trials} empty="None has begun."
    /><//>`;
}

export function SweepPage({ id }) {
  const state = useAnswer(path`v1/sweeps/${id}`);
  return html`${!state.data && html`<${Title} text="Sweep" />`}<${Loaded} of=${state}
      >${(sweep) => html`<${Sweep} sweep=${sweep} />`}<//
    >`;
}
