// The page of queues and workers.
import { withQuery } from "../api.js";
import { bytes, count, NONE, rate, runtime, time } from "../format.js";
import { Card, JobSummary, Loaded, Pager, Status, Table, Title } from "../parts.js";
import { useAnswer } from "../polling.js";
import { html } from "../view.js";

const QUEUES = [
  ["Accelerator", (x) => x.accelerator],
  ["Queued", (x) => count(x.queued)],
  ["Running", (x) => count(x.running)],
  [
    "Workers",
    (x) =>
      x.queued && !x.workers
        ? html`<span class="caution">none, so these jobs wait</span>`
        : x.workers,
  ],
];
const described = ({ name, description, memory_bytes }) =>
  `${name}: ${description}${memory_bytes && !name.startsWith("CPU") ? `, ${bytes(memory_bytes)}` : ""}`;
const WORKERS = [
  ["Worker", (x) => `${x.host} (pid ${x.pid})`],
  ["State", (x) => html`<${Status} status=${x.alive ? "alive" : "dead"} />`],
  ["Runtime", (x) => runtime(x.runtime)],
  ["Devices", (x) => x.devices.map(described).join("; "), "text"],
  ["Memory", (x) => bytes(x.memory_bytes)],
  ["Job", (x) => (x.job ? html`<${JobSummary} job=${x.job} />` : NONE), "text"],
  ["Rate", (x) => rate(x.steps_per_second)],
  ["Last heard", (x) => time(x.last_heartbeat_at)],
];

export function WorkersPage({ query }) {
  const empty = html`No worker is running. Start one with <code>rowwise worker</code>.`;
  const queues = ({ items }) => html`<${Table} label="Queues" columns=${QUEUES} rows=${items} />`;
  const workers = ({ items, next }) =>
    html`<${Table} label="Workers" columns=${WORKERS} rows=${items} empty=${empty} /><${Pager}
        next=${next}
      />`;
  return html`<${Title} text="Workers and queues" />
    <${Card} title="Queues"><${Loaded} of=${useAnswer("v1/queues")}>${queues}<//><//>
    <${Card} title="Workers"
      ><${Loaded} of=${useAnswer(withQuery("v1/workers", { after: query.after }))}>${workers}<//><//
    >`;
}
