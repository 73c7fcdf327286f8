// The page that compares jobs: their curves, their metrics, and how their specs differ.
import { path } from "../api.js";
import { Curves } from "../curves.js";
import * as format from "../format.js";
import { Card, Empty, JobLink, JobStatus, Loaded, Table, Title, Warnings } from "../parts.js";
import { fetchIfNew, usePolling } from "../polling.js";
import { Reports } from "../reports.js";
import { link } from "../routing.js";
import { differences, presentSpec } from "../spec/documents.js";
import { html } from "../view.js";

const JUDGED_BY = ["task", "label", "labels", "positive_label", "weight_column", "group_column"];

/** Returns a map from each id to its job (null if deleted), or null if nothing has changed. */
async function fetchChanged(ids, memory) {
  const each = (memory.each ??= ids.map((id) => ({ id })));
  const update = async (own) => {
    try {
      own.job = (await fetchIfNew(path`v1/jobs/${own.id}`, own)) ?? own.job;
    } catch (error) {
      if (error.status !== 404) throw error;
      own.job = null;
    }
  };
  await Promise.all(each.map(update));
  if (each.every(({ id, job }) => memory.shown?.get(id) === job)) return null;
  return (memory.shown = new Map(each.map(({ id, job }) => [id, job])));
}

/** Returns a job's name in a comparison. Against a `served` name, the candidate comes first. */
function labelOf(job, index, served) {
  if (served) return index ? `Served as ${served}` : "Candidate";
  return `${job.name} · ${job.id.slice(-6)}`;
}

function Comparison({ found, served }) {
  const jobs = [...found.values()]
    .map((job, index) => job && { ...job, label: labelOf(job, index, served) })
    .filter(Boolean);
  const trained = jobs.filter((job) => job.kind !== "evaluation");
  const gone = [...found]
    .filter(([, job]) => !job)
    .map(([id]) => `There is no job ${id}. It may have been deleted.`);
  if (!jobs.length) return html`<${Warnings} texts=${gone} />`;
  const metricRows = (title, key) => {
    const names = [...new Set(jobs.flatMap((job) => Object.keys(job[key])))];
    return names.map((name) => ({
      place: [`${title} ${name}`],
      values: jobs.map((job) => job[key][name]?.toFixed(4)),
    }));
  };
  const columns = (first, show) => [
    [first, ({ place }) => place.join(".")],
    ...jobs.map((job, index) => [
      html`<${JobLink} id=${job.id}>${job.label}<//>`,
      ({ values }) => show(values[index]),
      "text",
    ]),
  ];
  const outcomes = [
    { place: ["Status"], values: jobs.map((job) => html`<${JobStatus} job=${job} />`) },
    { place: ["Steps"], values: jobs.map((job) => format.count(job.iterations)) },
    ...metricRows("Best", "best_metrics"),
    ...metricRows("Test", "test_metrics"),
  ];
  const exact = (value) => (typeof value === "number" ? String(value) : format.value(value));
  const unlike = JUDGED_BY.filter(
    (key) => differences(jobs.map((job) => job.spec.data[key])).length,
  ).map((key) => `These jobs differ in data.${key}, so their metrics are not comparable.`);
  return html`<${Warnings} texts=${[...gone, ...unlike]} />
    ${trained.length > 0 && html`<${Curves} jobs=${trained} />`}
    <${Card} title="Results"
      ><${Table}
        label="Results"
        columns=${columns("Metric", (x) => x ?? format.NONE)}
        rows=${outcomes}
    /><//>
    <${Reports} jobs=${jobs} />
    <${Card} title="Differences between the specs">
      <${Table}
        label="Differences"
        columns=${columns("Field", exact)}
        rows=${differences(jobs.map(presentSpec))}
        empty="The specs are the same."
      />
    <//>`;
}

export function ComparePage({ query }) {
  const ids = [...new Set((query.jobs ?? "").split(",").filter(Boolean))];
  const state = usePolling(ids.join() || null, (memory) => fetchChanged(ids, memory));
  return html`<${Title} text="Compare jobs" /> ${
      ids.length
        ? html`<${Loaded} of=${state}
            >${(found) => html`<${Comparison} found=${found} served=${query.served} />`}<//
          >`
        : html`<${Empty}>Tick some in <a href=${link(["jobs"])}>the list of jobs</a>.<//>`
    }`;
}
