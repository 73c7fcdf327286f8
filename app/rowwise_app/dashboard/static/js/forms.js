// Inputs, buttons and forms, with their messages.
import { html, useId } from "./view.js";

/**
 * A labelled input with its messages. With `options`, which are `[value, text]`, it is a select.
 * `offers` have the same form, and are only suggestions. Its children follow the messages.
 */
export function Field(props) {
  const { label, hint, faults = [], warnings, options, offers, wide, lines, set, ...rest } = props;
  const [id, { children, ...given }] = [useId(), rest];
  const control = {
    id,
    "aria-describedby": `${id}-notes`,
    "aria-invalid": faults.length > 0,
    onInput: set && ((event) => set(event.target.value)),
    ...given,
  };
  return html`<div class="field ${wide ? "wide" : ""}">
    <label for=${id}>${label}</label>
    ${
      options
        ? html`<select ...${control}>
            ${optionsOf(options)}
          </select>`
        : html`<${lines ? "textarea" : "input"}
            rows=${lines}
            list=${offers && `${id}-offers`}
            autocomplete="off"
            spellcheck=${false}
            ...${control}
          />`
    }
    ${offers && html`<datalist id="${id}-offers">${optionsOf(offers)}</datalist>`}
    <div id="${id}-notes"><${Notes} hint=${hint} faults=${faults} warnings=${warnings} /></div>
    ${children}
  </div>`;
}

export const optionsOf = (options) =>
  options.map(([value, text]) => html`<option value=${value}>${text ?? value}</option>`);

export const Notes = ({ hint, faults = [], warnings = [] }) => [
  faults.map((text) => html`<small class="bad" role="alert">${text}</small>`),
  warnings.map((text) => html`<small class="caution">${text}</small>`),
  hint && html`<small>${hint}</small>`,
];

export const Checkbox = ({ label, checked, set }) =>
  html`<label
    ><input type="checkbox" checked=${checked} onChange=${(event) => set(event.target.checked)} />
    ${label}</label
  >`;

/** A select that acts as soon as one of its `options` is chosen. */
export function Menu({ label, options, onChoice }) {
  const choose = ({ target }) => {
    const { value } = target;
    target.value = "";
    if (value) onChoice(value);
  };
  // On a closed select, an arrow or a letter would choose the first option that it meets.
  const open = (event) => {
    const isShortcut = event.ctrlKey || event.metaKey || event.altKey;
    if (isShortcut || !/^(\w|Arrow.*|Home|End|Page.*)$/.test(event.key)) return;
    if (!event.target.showPicker) return;
    event.preventDefault();
    event.target.showPicker();
  };
  return (
    options.length > 0 &&
    html`<${Field}
      label=${label}
      options=${[["", "Choose…"], ...options]}
      onChange=${choose}
      onKeyDown=${open}
    />`
  );
}

/** A form that calls `onSubmit` in place of loading a page. */
export function Form({ onSubmit, children, ...given }) {
  const submit = (event) => {
    event.preventDefault();
    event.stopPropagation();
    onSubmit?.();
  };
  return html`<form onSubmit=${submit} ...${given}>${children}</form>`;
}

/** A form's main button. While busy it keeps the focus, which a disabled button would lose. */
export const Submit = ({ isBusy, children, ...given }) =>
  html`<button class="primary" aria-disabled=${Boolean(isBusy)} ...${given}>${children}</button>
    <span class="faint" role="status">${isBusy && "Working…"}</span>`;

/** Returns the messages of an error's faults at a JSON pointer, or within it. */
export const faultsAt = (error, pointer) =>
  (error?.faults ?? [])
    .filter((fault) => `${fault.pointer}/`.startsWith(`${pointer}/`))
    .map((fault) => fault.detail);

/** Returns what an error says apart from its faults at these pointers, or nothing. */
export function restOf(error, pointers) {
  if (!error?.faults?.length) return error;
  const shown = pointers.flatMap((pointer) => faultsAt(error, pointer));
  const rest = error.faults.map((fault) => fault.detail).filter((text) => !shown.includes(text));
  return rest.join("\n") || null;
}
