// The cards for a job's checkpoints, events and log.
import { path } from "../api.js";
import { bytes, clock, count, score } from "../format.js";
import { Card, Empty, Loaded, Table } from "../parts.js";
import { useFeed } from "../polling.js";
import { link } from "../routing.js";
import { useRights } from "../session.js";
import { html, useEffect, useRef } from "../view.js";

const EVENTS_SHOWN = 300;
const LINES_SHOWN = 2000;
const NEAR_THE_END = 40;

export function Checkpoints({ job, items }) {
  const columns = [
    ["Step", (x) => html`${count(x.iterations)} ${x.best && html`<span class="good">best</span>`}`],
    ["Validation", (x) => score(x.metrics, job.monitor)],
    [
      "Stored",
      (x) => `${bytes(x.stored_bytes)}${x.base_iterations === x.iterations ? "" : " (delta)"}`,
    ],
    useRights().may("train") && [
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
