// The components with which pages show things.
import * as format from "./format.js";
import { link, linkHere, route } from "./routing.js";
import { html, useEffect, useRef, useState } from "./view.js";

/** A page's heading with its buttons. It also sets the tab's title. */
export function Title({ text, children }) {
  useEffect(() => {
    document.title = `${text} · Rowwise`;
  }, [text]);
  return html`<div class="row spread">
    <h1>${text}</h1>
    <div class="row">${children}</div>
  </div>`;
}

export const Card = ({ title, children }) =>
  html`<section class="card">${title && html`<h2>${title}</h2>`}${children}</section>`;
export const Empty = ({ children }) => html`<p class="empty">${children}</p>`;
export const Status = ({ status, text }) =>
  html`<span class="status ${status}">${text ?? status}</span>`;
export const JobLink = ({ id, children }) => html`<a href=${link(["jobs", id])}>${children}</a>`;
/** A job by its name and score, from the API's summary of it, which is null once it is deleted. */
export const JobSummary = ({ job }) =>
  job
    ? html`<${JobLink} id=${job.id}>${job.name}<//>
        <span class="faint">(${format.details(job)})</span>`
    : html`<span class="faint">a deleted job</span>`;
export const ModelLinks = ({ names }) =>
  names.map((name, index) => [
    index > 0 && ", ",
    html`<a href=${link(["models", name])}>${name}</a>`,
  ]);
export const Problem = ({ error }) =>
  error && html`<p class="notice bad" role="alert">${error.message ?? error}</p>`;
export const Warnings = ({ texts }) =>
  texts.map((text) => html`<p class="notice caution">${text}</p>`);

/** Renders `children(data)` once a poll has data, and keeps that while a later poll fails. */
export function Loaded({ of: { data, error }, children }) {
  if (data) return children(data);
  return error
    ? html`<${Problem} error=${error} />`
    : html`<p class="empty" role="status">Loading…</p>`;
}

/** A list of labelled values. `facts` are `[name, value, note]`. */
export function Facts({ facts }) {
  const fact = ([name, value, note]) =>
    html`<div>
      <dt>${name}</dt>
      <dd>${value}${note && html`<small>${note}</small>`}</dd>
    </div>`;
  return html`<dl class="facts">${facts.filter(Boolean).map(fact)}</dl>`;
}

/** A box that scrolls, and says so while its content is wider than it is. */
function Scroller({ label, short, children }) {
  const [box, [isWide, setIsWide]] = [useRef(), useState(false)];
  useEffect(() => {
    const node = box.current;
    const sizes = new ResizeObserver(() => setIsWide(node.scrollWidth > node.clientWidth + 1));
    [node, node.firstElementChild].forEach((each) => sizes.observe(each));
    return () => sizes.disconnect();
  }, []);
  return html`<div class="scroller">
    ${isWide && html`<small class="sideways">Scroll sideways for more columns →</small>`}
    <div
      ref=${box}
      class="scroll ${short ? "short" : ""}"
      role="group"
      aria-label=${label}
      tabindex="0"
    >
      ${children}
    </div>
  </div>`;
}

/** A scrollable table. `columns` are `[heading, row => cell, "text" if the cell may wrap]`. */
export function Table({ label, columns, rows, empty, short }) {
  if (!rows.length) return html`<${Empty}>${empty}<//>`;
  const shown = columns.filter(Boolean);
  return html`<${Scroller} label=${label} short=${short}>
    <table class="list">
      <thead>
        <tr>
          ${shown.map(([heading]) => html`<th scope="col">${heading}</th>`)}
        </tr>
      </thead>
      <tbody>
        ${rows.map(
          (row) =>
            html`<tr key=${row.id}>
              ${shown.map(([, cell, kind]) => html`<td class=${kind}>${cell(row)}</td>`)}
            </tr>`,
        )}
      </tbody>
    </table>
  <//>`;
}

/** Links to the first and the next page of a list. */
export function Pager({ next }) {
  const { after } = route.use().query;
  if (!after && !next) return null;
  return html`<nav class="row" aria-label="Pages">
    ${after && html`<a class="button" href=${linkHere({ after: null })}>First page</a>`}
    ${next && html`<a class="button" href=${linkHere({ after: next })}>Next page</a>`}
  </nav>`;
}

export function Tags({ tags }) {
  return tags.map((tag) => html`<a class="tag" href=${link(["jobs"], { tag })}>${tag}</a>`);
}

/** A job's progress bar, or what it waits for. */
export function Progress({ job }) {
  if (job.waiting_for) return html`<small>Waiting for: ${job.waiting_for}</small>`;
  if (job.preparation) {
    const { stage, share_done: share } = job.preparation;
    return html`<progress aria-label=${stage} value=${share} /><small>${stage}</small>`;
  }
  const total = job.total_iterations;
  if (!total) return html`<small>${job.status === "running" ? "Starting" : ""}</small>`;
  return html`<progress aria-label="Steps" value=${job.iterations} max=${total} />
    <small>${format.count(job.iterations)} of ${format.count(total)}</small>`;
}

export function JobStatus({ job }) {
  return html`<${Status}
    status=${job.status}
    text=${job.cancel_requested && !job.ended_at ? "stopping" : null}
  />`;
}
