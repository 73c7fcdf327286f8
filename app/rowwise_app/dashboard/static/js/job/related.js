// A card that lists the jobs that came from a job, or that use a data set.
import { score, time } from "../format.js";
import { Card, JobLink, JobStatus, Table } from "../parts.js";
import { SLOW, useJobs } from "../polling.js";
import { link } from "../routing.js";
import { html } from "../view.js";

export const KINDS = {
  new: "New",
  restore: "Restore",
  warm_start: "Warm start",
  evaluation: "Evaluation",
};
const COLUMNS = [
  ["Job", (x) => html`<${JobLink} id=${x.id}>${x.name}<//>`, "text"],
  ["Kind", (x) => KINDS[x.kind]],
  ["Status", (x) => html`<${JobStatus} job=${x} />`],
  ["Score", (x) => score({ ...x.test_metrics, ...x.best_metrics }, x.monitor)],
  ["Created", (x) => time(x.created_at)],
];

/** The jobs that match a `filter`. If there are none, it shows the text `empty`, or else nothing. */
export function RelatedJobs({ title, filter, empty }) {
  const { data } = useJobs(filter, SLOW);
  return (
    data &&
    (data.items.length > 0 || empty) &&
    html`<${Card} title=${title}>
      <${Table} label=${title} columns=${COLUMNS} rows=${data.items} empty=${empty} short />
      ${data.next && html`<a href=${link(["jobs"], filter)}>All of them</a>`}
    <//>`
  );
}
