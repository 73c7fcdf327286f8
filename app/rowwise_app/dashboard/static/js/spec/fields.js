// The sections and fields of the spec's form. Each gets the `form` that `editor.js` makes.
import { Ask } from "../dialog.js";
import { Field, Form, Menu, Notes } from "../forms.js";
import { html, useRef, useState } from "../view.js";
import { isSection, pointerOf, valueAt } from "./documents.js";
import { entriesAt, firstValue, withName, withType } from "./edits.js";
import { entryOf, fieldsOf, schemaAt } from "./schema.js";
import { choicesOf, hasGroupedDigits, listIn, parsed, written } from "./values.js";

const LONG = 40;
const GROUPED = "A comma separates two numbers here. Write 1024, and not 1,024.";
const SOURCES = ["train", "validation", "test", "items", "users", "source", "initial_vectors"];
const ENTRIES = new Map([
  ["optimizer", "optimizer"],
  ["tables", "table"],
  ["features", "feature"],
]);
const plain = (description) => description?.replaceAll("`", "").replaceAll("\n", " ") ?? "";

/** Returns the values to suggest for a field that names an upload or a table. */
function offersFor(form, key) {
  if (SOURCES.includes(key)) return form.uploads.map(({ id, name }) => [id, name]);
  if (key === "table") return entriesAt(form.spec, "embedding", "tables").map(([name]) => [name]);
}

/** Buttons that lead to the other fields that a place's messages are about. */
const Shortcuts = ({ form, place }) =>
  form
    .mentionedAt(place)
    .map(
      (other) =>
        html`<button type="button" class="link" onClick=${() => form.reveal(other)}>
          Go to ${other.join(".")}
        </button>`,
    );

export const Messages = ({ form, place }) =>
  html`<${Notes} ...${form.notes(place)} /><${Shortcuts} form=${form} place=${place} />`;

/** The input for one field that is not a section. `onSet` takes its new value. */
function Leaf({ form, place, onSet }) {
  const [[typed, setTyped], value] = [useState(null), valueAt(form.spec, place)];
  const schema = schemaAt(form.root, form.spec, place) ?? {};
  const branches = schema.branches ?? [];
  // Keep the user's own spelling, such as "1e-3" for 0.001, unless the value was changed elsewhere.
  const isTyped =
    typed !== null && JSON.stringify(parsed(typed, branches)) === JSON.stringify(value);
  const text = isTyped ? typed : written(value, branches);
  const set = (next) => {
    setTyped(next);
    onSet(parsed(next, branches));
  };
  const [choices, notes] = [choicesOf(branches), form.notes(place)];
  if (hasGroupedDigits(text, branches)) notes.faults = [GROUPED];
  const usual = schema.default == null ? "" : written(schema.default, branches);
  const options = choices && [
    ["", usual ? `(${usual})` : "(not set)"],
    ...[...new Set([...choices, text])].filter(Boolean).map((x) => [x]),
  ];
  const advice = listIn(branches) ? " Put commas between several." : "";
  return html`<${Field}
    ...${notes}
    hint=${(notes.hint ?? plain(schema.description)) + advice}
    label=${place.at(-1)}
    name=${place.join(".")}
    data-place=${pointerOf(place)}
    value=${text}
    set=${set}
    options=${options}
    offers=${offersFor(form, place.at(-1))}
    wide=${!isTyped && text.length > LONG}
    placeholder=${usual === "[]" ? "" : usual}
    ><${Shortcuts} form=${form} place=${place}
  /><//>`;
}

/** Returns why a map cannot have a new entry of this name, if it cannot. */
function nameFault(section, name) {
  if (!name) return "Type a name.";
  if (Object.hasOwn(section, name)) return `The name “${name}” is taken. Choose another.`;
}

/** The form that adds an entry to a map, such as an optimizer. */
function NewEntry({ form, place }) {
  const [{ text, fault }, setState] = useState({ text: "" });
  const add = () => {
    const [name, refusal] = [text.trim(), nameFault(valueAt(form.spec, place), text.trim())];
    setState(refusal ? { text, fault: refusal } : { text: "" });
    if (!refusal) form.add([...place, name], firstValue(form, [...place, name]));
  };
  return html`<${Form} class="row fields wide" onSubmit=${add}>
    <${Field}
      label="New ${ENTRIES.get(place.at(-1)) ?? `column in ${place.at(-1)}`}"
      placeholder=${["optimizer", "tables"].includes(place.at(-1)) ? "Its name" : "The column's name"}
      value=${text}
      set=${(next) => setState({ text: next })}
      faults=${fault ? [fault] : []}
    />
    <button aria-label="Add to ${place.at(-1)}">Add</button>
  <//>`;
}

function Rename({ form, place }) {
  const [text, setText] = useState("");
  const rename = () => {
    const [outer, name] = [place.slice(0, -1), text.trim()];
    if (name === place.at(-1)) return;
    const fault = nameFault(valueAt(form.spec, outer), name);
    if (fault) throw new Error(fault);
    form.replace(withName(form.spec, place, name), [...outer, name]);
  };
  return html`<${Ask}
    text="Rename"
    aria-label="Rename ${place.join(".")}"
    question="Rename ${place.at(-1)}"
    onOpen=${() => setText(place.at(-1))}
    action=${rename}
    ><${Field} label="New name" value=${text} set=${setText}
  /><//>`;
}

/** The buttons that rename and remove a section. */
export function Tools({ form, place }) {
  const outer = schemaAt(form.root, form.spec, place.slice(0, -1));
  return (
    form.isFree(place) &&
    html`<div class="row tools">
      ${outer && entryOf(outer) && html`<${Rename} form=${form} place=${place} />`}
      <button
        type="button"
        aria-label="Remove ${place.join(".")}"
        onClick=${() => form.remove(place)}
      >
        Remove
      </button>
    </div>`
  );
}

/** A section's fields, the way to add more and, unless it `isFlat`, the sections within it. */
export function Section({ form, place, isFlat }) {
  const [value, shelved] = [valueAt(form.spec, place), useRef(new Map())];
  const schema = schemaAt(form.root, form.spec, place) ?? {};
  const shows = (key) => form.shows([...place, key]);
  const keys = Object.keys(value).filter(shows);
  const absent = Object.keys(fieldsOf(schema, value)).filter((x) => !keys.includes(x) && shows(x));
  const setter = (key) => (next) =>
    key === "type" && schema.allOf
      ? form.set(place, withType(schema, value, next, shelved.current))
      : form.set([...place, key], next);
  const leaf = (key) =>
    html`<${Leaf} key=${key} form=${form} place=${[...place, key]} onSet=${setter(key)} />`;
  const section = (key) => {
    const inner = { form, place: [...place, key] };
    return html`<fieldset key=${key} data-place=${pointerOf(inner.place)}>
      <legend>${key}</legend>
      <${Tools} ...${inner} /><${Messages} ...${inner} /><${Section} ...${inner} />
    </fieldset>`;
  };
  return html`<div class="form-grid">
    ${keys.filter((key) => !isSection(value[key])).map(leaf)}
    <${Menu}
      label="Add to ${place.at(-1) ?? "the spec"}"
      options=${absent.map((key) => [key])}
      onChoice=${(key) => form.add([...place, key], firstValue(form, [...place, key]))}
    />
    ${!isFlat && keys.filter((key) => isSection(value[key])).map(section)}
    ${entryOf(schema) && form.isFree([...place, ""]) && html`<${NewEntry} form=${form} place=${place} />`}
  </div>`;
}
