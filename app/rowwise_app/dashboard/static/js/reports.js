// The reliability curves, the trees' share and the segments' metrics of one job, or of several.

import { call, path } from "./api.js";
import * as format from "./format.js";
import { Field } from "./forms.js";
import { Card, Table } from "./parts.js";
import { usePolling } from "./polling.js";
import { Reliability } from "./reliability.js";
import { html, useState } from "./view.js";

const distinct = (values) => [...new Set(values)];
const shown = (value) => (value === null ? "(all others)" : value || "(blank)");

/** A table of one column's values, with one metric of each report. */
function Segments({ column, reports, metric }) {
  const each = reports.map(({ label, segments }) => ({
    label,
    byValue: new Map((segments[column] ?? []).map((segment) => [segment.value, segment])),
  }));
  const cell = (segment) =>
    segment
      ? html`${format.metric(segment.metrics[metric])}
          <small>${format.count(segment.rows)} rows</small>`
      : format.NONE;
  const columns = [
    [column, ({ value }) => shown(value), "text"],
    ...each.map(({ label, byValue }) => [label, ({ value }) => cell(byValue.get(value))]),
  ];
  const rows = distinct(each.flatMap(({ byValue }) => [...byValue.keys()])).map((value) => ({
    value,
  }));
  return html`<${Table} label="Segments by ${column}" columns=${columns} rows=${rows} short />`;
}

/** How much the trees count in each report's model, and how each part does without the other. */
function Parts({ reports }) {
  const alone = reports.flatMap(({ label, parts }) =>
    ["network", "trees"].map((part) => [`${label}: ${part} alone`, parts[part]]),
  );
  const columns = [
    ["Metric", ({ name }) => name, "text"],
    ...alone.map(([title, metrics]) => [title, ({ name }) => format.metric(metrics[name])]),
  ];
  const rows = distinct(alone.flatMap(([, metrics]) => Object.keys(metrics))).map((name) => ({
    name,
  }));
  const shares = reports.flatMap(({ job, parts }) =>
    Object.entries(parts.tree_counts).map(([column, count]) => {
      const share = Math.round(100 * parts.tree_weights[column]);
      const of = job.label ? `${column} in ${job.label}` : column;
      return `${format.count(count)} trees predict ${of}, and their weight in the blend is ${share}%.`;
    }),
  );
  return html`<${Card} title="Boosted trees">
    ${distinct(shares).map((share) => html`<p>${share}</p>`)}
    <${Table} label="Each part alone" columns=${columns} rows=${rows} short />
  <//>`;
}

/** The cards for the reports of some jobs, which are the API's with an optional `label`. */
export function Reports({ jobs }) {
  const [chosen, setMetric] = useState(jobs[0].monitor);
  // A report changes only with the best step, or as its job ends.
  const key = JSON.stringify(jobs.map((job) => [job.id, job.best_iterations, job.ended_at]));
  const fetchOnce = async (memory) =>
    memory.found
      ? null
      : (memory.found = await Promise.all(
          jobs.map(async (job) => ({
            job,
            splits: await call("GET", path`v1/jobs/${job.id}/report`),
          })),
        ));
  const reports = (usePolling(key, fetchOnce).data ?? []).flatMap(({ job, splits }) =>
    Object.entries(splits)
      .filter(([, report]) => report)
      .map(([split, report]) => ({
        ...report,
        job,
        label: job.label ? `${job.label}, ${split}` : split,
      })),
  );
  const [labels, columns] = ["reliability", "segments"].map((part) =>
    distinct(reports.flatMap((report) => Object.keys(report[part]))),
  );
  const segments = reports.flatMap((report) => Object.values(report.segments).flat());
  const metrics = distinct(segments.flatMap((segment) => Object.keys(segment.metrics)));
  const metric = metrics.includes(chosen) ? chosen : metrics[0];
  const withTrees = reports.filter(({ parts }) => parts);
  const diagram = (name) =>
    html`<${Reliability}
      title=${name}
      curves=${reports
        .filter(({ reliability }) => Object.hasOwn(reliability, name))
        .map(({ label, reliability }) => ({ label, bins: reliability[name] }))}
    />`;
  return [
    labels.length > 0 &&
      html`<${Card} title="Reliability">
        <div class="grid">${labels.map(diagram)}</div>
        <small
          >Each point is a tenth of the rows. Below the diagonal, predictions are too high.</small
        >
      <//>`,
    withTrees.length > 0 && html`<${Parts} reports=${withTrees} />`,
    columns.length > 0 &&
      html`<${Card} title="Segments">
        <div class="row fields">
          <${Field}
            label="Metric"
            value=${metric}
            set=${setMetric}
            options=${metrics.map((x) => [x])}
          />
        </div>
        ${columns.map((column) => html`<${Segments} column=${column} reports=${reports} metric=${metric} />`)}
      <//>`,
  ];
}
