// The page of one job: its status, metrics, curves, layout, history and actions.
import { path } from "../api.js";
import { Curves } from "../curves.js";
import * as format from "../format.js";
import { Actions } from "../job/actions.js";
import { Checkpoints, Events, Log } from "../job/history.js";
import { Layout } from "../job/layout.js";
import { KINDS, RelatedJobs } from "../job/related.js";
import { Trying } from "../job/trying.js";
import {
  Card,
  Facts,
  JobStatus,
  JobSummary,
  Loaded,
  ModelLinks,
  Problem,
  Progress,
  Table,
  Tags,
  Title,
  Warnings,
} from "../parts.js";
import { QUICK, SLOW, useAnswer, useFeed } from "../polling.js";
import { Reports } from "../reports.js";
import { link } from "../routing.js";
import { presentSpec } from "../spec/documents.js";
import { html } from "../view.js";

const WARNINGS_SHOWN = 5;

function factsOf(job) {
  const metricFacts = (title, metrics, baseline) =>
    job.monitor in metrics && [
      `${title} ${job.monitor}`,
      format.metric(metrics[job.monitor]),
      job.monitor in baseline && `baseline ${format.metric(baseline[job.monitor])}`,
    ];
  const seconds =
    job.started_at && (new Date(job.ended_at ?? Date.now()) - new Date(job.started_at)) / 1000;
  return [
    ["Status", html`<${JobStatus} job=${job} />`, job.attempt > 1 && `attempt ${job.attempt}`],
    (job.kind !== "evaluation" || !job.ended_at) && ["Progress", html`<${Progress} job=${job} />`],
    job.status === "running" && [
      "Time left",
      format.duration(job.seconds_left),
      job.steps_per_second && format.rate(job.steps_per_second),
    ],
    job.ended_at && job.started_at && ["Took", format.duration(seconds), format.time(job.ended_at)],
    job.runtime && ["Runtime", format.runtime(job.runtime), job.device],
    job.served_as.length > 0 && ["Served as", html`<${ModelLinks} names=${job.served_as} />`],
    metricFacts("Best", job.best_metrics, job.baseline_metrics),
    metricFacts("Test", job.test_metrics, job.test_baseline_metrics),
    (job.stale_count > 0 || job.spec.distribution?.staleness != null) && [
      "Stale gradients",
      format.count(job.stale_count),
      `${format.percent(job.stale_share)} of the steps applied`,
    ],
  ];
}

/** A table of all the best checkpoint's metrics, if there are more than the monitored one. */
function Metrics({ job }) {
  const splits = [
    ["Validation", job.best_metrics],
    ["Validation baseline", job.baseline_metrics],
    ["Test", job.test_metrics],
    ["Test baseline", job.test_baseline_metrics],
  ].filter(([, metrics]) => Object.keys(metrics).length);
  const rows = Object.keys({ ...job.best_metrics, ...job.test_metrics }).map((id) => ({ id }));
  const columns = [
    ["Metric", ({ id }) => id],
    ...splits.map(([title, metrics]) => [title, ({ id }) => format.metric(metrics[id])]),
  ];
  return (
    rows.length > 1 &&
    html`<${Card} title="Metrics"><${Table} label="Metrics" columns=${columns} rows=${rows} /><//>`
  );
}

/** Returns the steps to mark on a job's charts. */
function marksOf(job, events, checkpoints) {
  const steps = (keep) => events.filter(keep).map((event) => event.iterations);
  return {
    checkpoints: checkpoints.map((checkpoint) => checkpoint.iterations),
    restarts: steps(
      (event) => event.kind === "prepared" && (event.attempt > 1 || job.kind === "restore"),
    ),
    best: job.best_iterations === null ? [] : [job.best_iterations],
  };
}

function Job({ job }) {
  const [url, pause] = [path`v1/jobs/${job.id}`, job.ended_at ? SLOW : QUICK];
  const events = useFeed(`${url}/events`, pause).data ?? [];
  const checkpoints = useAnswer(`${url}/checkpoints`, pause).data?.items ?? [];
  const warnings = [
    ...new Set(events.filter((event) => event.kind === "warning").map((event) => event.message)),
  ];
  const trains = job.kind !== "evaluation";
  return html` <div>
      <${Title} text=${job.name}><${Actions} job=${job} hasModel=${checkpoints.length > 0} /><//>
      <p class="faint">
        <code>${job.id}</code> · ${job.spec.model.type} on ${job.spec.accelerator}
        ${job.parent_id && html` · ${KINDS[job.kind]} of <${JobSummary} job=${job.parent} />`}
        ${job.sweep_id && html` · Trial of ${job.sweep_name ? html`the sweep <a href=${link(["sweeps", job.sweep_id])}>${job.sweep_name}</a>` : "a deleted sweep"}`}
        ${job.created_by && ` · by ${job.created_by}`}
      </p>
      <${Tags} tags=${job.tags} />
    </div>
    <${Problem} error=${job.error} />
    <${Warnings} texts=${warnings.slice(0, WARNINGS_SHOWN)} />
    <${Card}><${Facts} facts=${factsOf(job)} /><//>
    ${trains && html`<${Curves} jobs=${[job]} marks=${marksOf(job, events, checkpoints)} />`}
    <${Metrics} job=${job} />
    <${Reports} jobs=${[job]} />
    <${Layout} job=${job} pause=${pause} />
    <div class="grid">
      ${trains && html`<${Checkpoints} job=${job} items=${checkpoints} />`}<${Events}
        events=${events}
      />
    </div>
    ${checkpoints.length > 0 && html`<${Trying} job=${job} />`}
    <${RelatedJobs} title="Later jobs" filter=${{ parent_id: job.id }} />
    <${Log} job=${job} pause=${pause} />
    <details class="card">
      <summary>Spec</summary>
      <pre>${JSON.stringify(presentSpec(job), null, 2)}</pre>
    </details>`;
}

export function JobPage({ id }) {
  const state = useAnswer(path`v1/jobs/${id}`);
  return html`${!state.data && html`<${Title} text="Job" />`}<${Loaded} of=${state}
      >${(job) => html`<${Job} job=${job} />`}<//
    >`;
}
