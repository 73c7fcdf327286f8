// The cards for a job's checkpoints, events and log, and for the jobs that came from it.
import { path } from "../api.js";
import { bytes, clock, count, score, time } from "../format.js";
import { Card, Empty, JobLink, JobStatus, Loaded, Table } from "../parts.js";
import { SLOW, useFeed, useJobs } from "../polling.js";
import { link } from "../routing.js";
import { html, useEffect, useRef } from "../view.js";

const EVENTS_SHOWN = 300;
const LINES_SHOWN = 2000;
const NEAR_THE_END = 40;
export const KINDS = { restore: "Restore", warm_start: "Warm start", evaluation: "Evaluation" };

export function Checkpoints({ job, items }) {
  const columns = [
    ["Step", (x) => html`${count(x.iterations)} ${x.best && html`<span class="good">best</span>`}`],
    ["Validation", (x) => score(x.metrics, job.monitor)],
    [
      "Stored",
      (x) => `${bytes(x.stored_bytes)}${x.base_iterations === x.iterations ? "" : " (delta)"}`,
    ],
    [
      "Go on",
      (x) =>
        html`<a
          href=${link(["jobs", job.id, "restore"], { checkpoint: x.id })}
          aria-label="Restore step ${x.iterations}"
          >Restore</a
        >`,
    ],
  ];
  return html`<${Card} title="Checkpoints"
    ><${Table}
      label="Checkpoints"
      columns=${columns}
      rows=${items.toReversed()}
      empty="None is saved."
      short
  /><//>`;
}

export function Events({ events }) {
  const columns = [
    ["Time", (x) => clock(x.created_at)],
    ["Step", (x) => count(x.iterations)],
    [
      "What happened",
      (x) => html`<span class=${{ warning: "caution", failed: "bad" }[x.kind]}>${x.message}</span>`,
      "text",
    ],
  ];
  return html`<${Card} title="Events">
    <${Table}
      label="Events"
      columns=${columns}
      rows=${events.slice(-EVENTS_SHOWN).reverse()}
      empty="None yet."
      short
    />
    ${events.length > EVENTS_SHOWN && html`<small>The latest ${EVENTS_SHOWN} of ${count(events.length)}.</small>`}
  <//>`;
}

/** A job's log, which scrolls to new lines unless the user has scrolled up. */
export function Log({ job, pause }) {
  const [state, box, follows] = [
    useFeed(path`v1/jobs/${job.id}/logs`, pause),
    useRef(),
    useRef(true),
  ];
  useEffect(() => {
    if (follows.current) box.current?.scrollTo(0, box.current.scrollHeight);
  }, [state.data]);
  const scrolled = ({ target }) =>
    (follows.current = target.scrollHeight - target.scrollTop - target.clientHeight < NEAR_THE_END);
  const text = (lines) =>
    lines.length
      ? html`<pre
          ref=${box}
          class="scroll short"
          tabindex="0"
          role="group"
          aria-label="Log"
          onScroll=${scrolled}
        >
${lines
            .slice(-LINES_SHOWN)
            .map((line) => line.text)
            .join("\n")}</pre>`
      : html`<${Empty}>Nothing is printed yet.<//>`;
  return html`<${Card} title="Log"><${Loaded} of=${state}>${text}<//><//>`;
}

/** The restores, warm starts and evaluations of a job, if it has any. */
export function Descendants({ job }) {
  const { data } = useJobs({ parent_id: job.id }, SLOW);
  const columns = [
    ["Job", (x) => html`<${JobLink} id=${x.id}>${x.name}<//>`, "text"],
    ["Kind", (x) => KINDS[x.kind]],
    ["Status", (x) => html`<${JobStatus} job=${x} />`],
    ["Score", (x) => score({ ...x.test_metrics, ...x.best_metrics }, x.monitor)],
    ["Created", (x) => time(x.created_at)],
  ];
  return (
    data?.items.length > 0 &&
    html`<${Card} title="Led to">
      <${Table} label="Later jobs" columns=${columns} rows=${data.items} short />
      ${data.next && html`<a href=${link(["jobs"], { parent_id: job.id })}>All of them</a>`}
    <//>`
  );
}
