// The list of jobs, with its filters and the choice of jobs to compare.
import * as format from "../format.js";
import { Field, Form } from "../forms.js";
import {
  Card,
  JobLink,
  JobStatus,
  Loaded,
  ModelLinks,
  Pager,
  Progress,
  Table,
  Tags,
  Title,
} from "../parts.js";
import { useJobs } from "../polling.js";
import { adjust, go, link } from "../routing.js";
import { useRights } from "../session.js";
import { html, useEffect } from "../view.js";

const STATUSES = ["queued", "running", "succeeded", "failed", "cancelled"];
const FILTERS = [
  "search",
  "status",
  "tag",
  "kind",
  "parent_id",
  "sweep_id",
  "dataset_id",
  "created_by",
];
const PAGE = 25;

function Filters({ query }) {
  useEffect(() => {
    const toSearch = (event) => {
      if (event.key !== "/" || event.target.matches("input, select, textarea")) return;
      event.preventDefault();
      document.querySelector("[type=search]").focus();
    };
    addEventListener("keydown", toSearch);
    return () => removeEventListener("keydown", toSearch);
  }, []);
  const bound = (name) => ({
    value: query[name] ?? "",
    set: (value) => adjust({ [name]: value, after: null }),
  });
  return html`<${Form} class="row fields" role="search">
    <${Field}
      label="Search"
      type="search"
      placeholder="Name, id or tag ( / )"
      maxlength="200"
      ...${bound("search")}
    />
    <${Field}
      label="Status"
      options=${[["", "any"], ...STATUSES.map((x) => [x])]}
      ...${bound("status")}
    />
    <${Field} label="Tag" maxlength="60" ...${bound("tag")} />
    ${FILTERS.some((name) => query[name]) && html`<a class="button" href=${link(["jobs"], { ticked: query.ticked })}>Clear filters</a>`}
  <//>`;
}

export function JobsPage({ query }) {
  const filters = Object.fromEntries(FILTERS.map((name) => [name, query[name]]));
  const state = useJobs({ ...filters, after: query.after, limit: PAGE });
  const chosen = query.ticked?.split(",") ?? []; // In the address, so that they survive Back.
  const setChosen = (ids) => adjust({ ticked: ids.join(",") });
  const toggle = (id) =>
    setChosen(chosen.includes(id) ? chosen.filter((other) => other !== id) : [...chosen, id]);
  const columns = [
    [
      html`<span class="unseen">Compare</span>`,
      (job) =>
        html`<input
          type="checkbox"
          aria-label="Compare ${job.name}"
          checked=${chosen.includes(job.id)}
          onChange=${() => toggle(job.id)}
        />`,
    ],
    [
      "Job",
      (job) =>
        html`<${JobLink} id=${job.id}>${job.name}<//
          ><small
            >${job.kind === "new" ? job.spec.model.type : job.kind.replace("_", " ")} ·
            ${job.id.slice(-6)}${job.created_by && ` · by ${job.created_by}`}</small
          >${job.served_as.length > 0 && html`<small>Served as <${ModelLinks} names=${job.served_as} /></small>`}<${Tags}
            tags=${job.tags}
          />`,
      "text",
    ],
    ["Status", (job) => html`<${JobStatus} job=${job} />`],
    ["Progress", (job) => html`<${Progress} job=${job} />`],
    ["Rate", (job) => format.rate(job.steps_per_second)],
    ["Time left", (job) => format.duration(job.seconds_left)],
    [
      "Best score",
      (job) => format.score({ ...job.test_metrics, ...job.best_metrics }, job.monitor),
    ],
    ["Created", (job) => format.time(job.created_at)],
  ];
  const empty =
    Object.values(filters).some(Boolean) || query.after
      ? "No job matches."
      : html`No jobs yet. <a href=${link(["new"])}>Upload a file to train your first model.</a>`;
  const table = ({ items, next }) =>
    html`<${Card}><${Table} label="Jobs" columns=${columns} rows=${items} empty=${empty} /><//
      ><${Pager} next=${next} />`;
  return html` <${Title} text="Jobs">
      ${chosen.length > 0 && html`<button onClick=${() => setChosen([])}>Untick all</button>`}
      <button
        disabled=${chosen.length < 2}
        onClick=${() => go(link(["compare"], { jobs: chosen.join(",") }))}
      >
        Compare${chosen.length ? ` ${chosen.length}` : ""}
      </button>
      ${useRights().may("train") && html`<a class="button primary" href=${link(["new"])}>New job</a>`}
    <//>
    <${Filters} query=${query} />
    <${Loaded} of=${state}>${table}<//>`;
}
