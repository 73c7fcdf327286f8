// A spec as a form, with each fault beside its field. The fields come from the service's schema.
import { Card, Field, Loaded, Notes } from "../parts.js";
import { SLOW, useAnswer } from "../polling.js";
import { html, useState } from "../view.js";
import { fieldsOf, isSection, nearest, pointerOf, schemaOf, withValue } from "./documents.js";

const LONG = 40;
const OPEN = ["data", "model", "training"];
const plain = (description) => description?.replaceAll("`", "").replaceAll("\n", " ");

/** Converts typed text to a field's value, or to `undefined` if it is blank. */
function parsed(text, isText) {
  if (text.trim() === "") return undefined;
  try {
    return isText ? text : JSON.parse(text);
  } catch {
    return text; // Validation says what the field takes.
  }
}

/** The input for one field that is not a section. */
function Leaf({ form, place, value, schema }) {
  const [typed, setTyped] = useState(null);
  const isText = schema.type === "string";
  const written =
    value === undefined ? "" : typeof value === "string" ? value : JSON.stringify(value);
  // What was typed stays as it is, as in 0.10, for as long as it is the value.
  const text =
    typed !== null && JSON.stringify(parsed(typed, isText)) === JSON.stringify(value)
      ? typed
      : written;
  const set = (next) => {
    setTyped(next);
    form.set(place, parsed(next, isText));
  };
  const choices = schema.enum ?? (schema.type === "boolean" ? ["true", "false"] : null);
  const options = choices && [
    ["", "(default)"],
    ...[...new Set([...choices, text])].filter(Boolean).map((x) => [x]),
  ];
  const notes = form.notes(place);
  return html`<${Field}
    ...${notes}
    hint=${notes.hint ?? plain(schema.description)}
    label=${place.at(-1)}
    name=${place.join(".")}
    value=${text}
    set=${set}
    options=${options}
    wide=${written.length > LONG}
    placeholder=${schema.default == null ? "" : String(schema.default)}
  />`;
}

/** A menu of the fields that a section could have but does not. */
function Adder({ form, place, value, schema }) {
  const absent = Object.keys(fieldsOf(schema, value)).filter(
    (key) => !Object.hasOwn(value, key) && form.shows([...place, key]),
  );
  const add = (event) => {
    const key = event.target.value;
    event.target.value = "";
    if (key)
      form.set(
        [...place, key],
        schemaOf(form.root, schema, value, key).type === "object" ? {} : undefined,
      );
  };
  const options = [["", "Choose…"], ...absent.map((key) => [key])];
  return (
    absent.length > 0 &&
    html`<${Field}
      label="Add to ${place.at(-1) ?? "the spec"}"
      options=${options}
      onChange=${add}
    />`
  );
}

function Section({ form, place, value, schema, only }) {
  const keys = Object.keys(value).filter(
    (key) => form.shows([...place, key]) && (!only || only(value[key])),
  );
  const member = (key) => {
    const inner = {
      form,
      place: [...place, key],
      value: value[key],
      schema: schemaOf(form.root, schema, value, key),
    };
    if (!isSection(value[key])) return html`<${Leaf} key=${key} ...${inner} />`;
    return html`<fieldset key=${key}>
      <legend>${key}</legend>
      <${Notes} ...${form.notes(inner.place)} /><${Section} ...${inner} />
    </fieldset>`;
  };
  return html`<div class="form-grid">
    ${keys.filter((key) => !isSection(value[key])).map(member)}
    <${Adder} form=${form} place=${place} value=${value} schema=${schema} />
    ${keys.filter((key) => isSection(value[key])).map(member)}
  </div>`;
}

function AsJson({ spec, onChange, faults }) {
  const [text, setText] = useState(JSON.stringify(spec, null, 2));
  const [fault, setFault] = useState(null);
  const set = (next) => {
    setText(next);
    try {
      const value = JSON.parse(next);
      if (!isSection(value)) throw new Error("A spec must be a JSON object, in braces.");
      setFault(null);
      onChange(value, true);
    } catch (error) {
      setFault(error.message);
      onChange(spec, false);
    }
  };
  const found = fault ? [fault] : faults.map(({ pointer, detail }) => `${pointer}: ${detail}`);
  return html`<${Card}
    ><${Field} label="The spec as JSON" lines="28" value=${text} set=${set} faults=${found}
  /><//>`;
}

/**
 * Edits a spec as a form or as JSON. `faults` and `warnings` are `{pointer, detail}`, and
 * `comments` go by pointer. `shows` may hide places. `onChange` gets the spec, and false while the
 * typed JSON cannot be parsed.
 */
export function Editor({
  spec,
  onChange,
  faults,
  warnings = [],
  comments = {},
  shows = () => true,
  opened = OPEN,
}) {
  const [isJson, setIsJson] = useState(false);
  const at = (found, pointer) =>
    found.filter((x) => nearest(spec, x.pointer) === pointer).map((x) => x.detail);
  const fields = (root) => {
    const form = {
      root,
      shows,
      set: (place, value) => onChange(withValue(spec, place, value), true),
      notes: (place) => ({
        faults: at(faults, pointerOf(place)),
        warnings: at(warnings, pointerOf(place)),
        hint: comments[pointerOf(place)],
      }),
    };
    const section = (key) => {
      const hasNotes = [...faults, ...warnings].some(({ pointer }) =>
        `${pointer}/`.startsWith(`${pointerOf([key])}/`),
      );
      // Once open it stays so, or it would close on whoever has just fixed its fault.
      const open = (node) =>
        node &&
        (hasNotes || (opened.includes(key) && !node.dataset.seen)) &&
        Object.assign(node, { open: true }).setAttribute("data-seen", "yes");
      return html`<details class="card" key=${key} ref=${open}>
        <summary>${key}</summary>
        <${Notes} ...${form.notes([key])} />
        <${Section}
          form=${form}
          place=${[key]}
          value=${spec[key]}
          schema=${schemaOf(root, root, spec, key)}
        />
      </details>`;
    };
    return html`<${Card}>
        <${Notes} ...${form.notes([])} />
        <${Section}
          form=${form}
          place=${[]}
          value=${spec}
          schema=${root}
          only=${(value) => !isSection(value)}
        />
      <//>
      ${Object.keys(spec)
        .filter((key) => isSection(spec[key]) && shows([key]))
        .map(section)}`;
  };
  const schema = useAnswer("v1/schema", 100 * SLOW);
  const toggle = () => {
    onChange(spec, true);
    setIsJson(!isJson);
  };
  return html`<div class="stack">
    <div class="row">
      <button type="button" onClick=${toggle}>${isJson ? "Edit as a form" : "Edit as JSON"}</button>
    </div>
    ${isJson ? html`<${AsJson} spec=${spec} onChange=${onChange} faults=${faults} />` : html`<${Loaded} of=${schema}>${fields}<//>`}
  </div>`;
}
