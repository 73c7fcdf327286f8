// The components that pages share.
import * as format from "./format.js";
import { useAction } from "./polling.js";
import { link, linkHere, route } from "./routing.js";
import { html, useEffect, useId, useRef } from "./view.js";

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
export const JobLink = ({ id, children }) =>
  html`<a href=${link(["jobs", id])}>${children ?? html`<code>${id}</code>`}</a>`;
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

/** A scrollable table. `columns` are `[heading, row => cell, "text" if the cell may wrap]`. */
export function Table({ label, columns, rows, empty, short }) {
  if (!rows.length) return html`<${Empty}>${empty}<//>`;
  const shown = columns.filter(Boolean);
  return html`<div
    class="scroll ${short ? "short" : ""}"
    role="group"
    aria-label=${label}
    tabindex="0"
  >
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
  </div>`;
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

/** A labelled input, or a select of `options`, which are `[value, text]`, with its faults. */
export function Field({
  label,
  hint,
  faults = [],
  warnings = [],
  options,
  wide,
  lines,
  set,
  ...given
}) {
  const id = useId();
  const control = {
    id,
    "aria-describedby": `${id}-notes`,
    "aria-invalid": faults.length > 0,
    onInput: set && ((event) => set(event.target.value)),
    ...given,
  };
  const choices = options?.map(
    ([value, text]) => html`<option value=${value}>${text ?? value}</option>`,
  );
  return html`<div class="field ${wide ? "wide" : ""}">
    <label for=${id}>${label}</label>
    ${
      options
        ? html`<select ...${control}>
            ${choices}
          </select>`
        : html`<${lines ? "textarea" : "input"}
            rows=${lines}
            autocomplete="off"
            spellcheck=${false}
            ...${control}
          />`
    }
    <div id="${id}-notes"><${Notes} hint=${hint} faults=${faults} warnings=${warnings} /></div>
  </div>`;
}

export const Notes = ({ hint, faults, warnings }) => [
  faults.map((text) => html`<small class="bad">${text}</small>`),
  warnings.map((text) => html`<small class="caution">${text}</small>`),
  hint && html`<small>${hint}</small>`,
];

/** A form that calls `onSubmit` in place of loading a page. */
export function Form({ onSubmit, children, ...given }) {
  const submit = (event) => {
    event.preventDefault();
    onSubmit?.();
  };
  return html`<form onSubmit=${submit} ...${given}>${children}</form>`;
}

/** A button with a confirmation dialog, which stays open and shows why if `action` fails. */
export function Ask({ text, question, action, onOpen, children }) {
  const [dialog, id, [run, { isBusy, error }]] = [useRef(), useId(), useAction()];
  const confirm = () =>
    run(async () => {
      await action();
      dialog.current?.close();
    });
  const open = () => {
    run(() => onOpen?.());
    dialog.current.showModal();
  };
  return html`<button type="button" onClick=${open}>${text}</button>
    <dialog ref=${dialog} class="card" aria-labelledby=${id}>
      <${Form} class="stack" onSubmit=${confirm}>
        <h2 id=${id}>${question}</h2>
        ${children}
        <${Problem} error=${error} />
        <div class="row">
          <button type="button" onClick=${() => dialog.current.close()}>Back</button>
          <button class="primary" disabled=${isBusy}>${text}</button>
        </div>
      <//>
    </dialog>`;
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
