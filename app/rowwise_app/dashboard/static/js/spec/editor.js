// A spec as a form or as JSON, with each fault beside its field. The service's schema gives the fields.
import { withQuery } from "../api.js";
import { Ask } from "../dialog.js";
import { focusOn } from "../focus.js";
import { Field } from "../forms.js";
import { Card, Loaded } from "../parts.js";
import { SLOW, useAnswer, useCheck } from "../polling.js";
import { html, useEffect, useRef, useState } from "../view.js";
import {
  isSection,
  nearest,
  placeOf,
  pointerOf,
  valueAt,
  withValue,
  without,
} from "./documents.js";
import { firstValue } from "./edits.js";
import { Messages, Section, Tools } from "./fields.js";
import { Tables, Variables } from "./overviews.js";
import { freedomUnder, schemaAt } from "./schema.js";

const OPEN = ["data", "model", "training"];
const OVERVIEWS = new Map([
  ["optimizer", Variables],
  ["embedding", Tables],
]);
const OWNS_NOTHING =
  "This optimizer owns no variable. Choose it for one in the table above, or remove it.";
const FIELD_IN_A_MESSAGE = /\b(data|embedding|model|training|distribution)(\.[a-z_]+)+/g;

/** Returns `notes(place)` and `mentionedAt(place)`, which put each message at a field that shows. */
function messagesOf({ root, base, spec, shows }, faults, warnings, comments) {
  const homeOf = ({ pointer }) => {
    const place = nearest(spec, placeOf(pointer));
    while (!shows(place)) place.pop();
    return pointerOf(place);
  };
  const at = (place, messages) => messages.filter((x) => homeOf(x) === pointerOf(place));
  // A suggestion's comment may no longer be true once its section is edited.
  const commentAt = (place) => {
    const section = isSection(valueAt(spec, place)) ? place : place.slice(0, -1);
    const [then, now] = [base, spec].map((each) => JSON.stringify(valueAt(each, section)));
    return then === now ? comments[pointerOf(place)] : undefined;
  };
  const ownsNothing = (place) =>
    /^\/optimizer\/[^/]*\/variables$/.test(pointerOf(place)) && !valueAt(spec, place)?.length;
  const notes = (place) => ({
    faults: at(place, faults).map((x) => (ownsNothing(place) ? OWNS_NOTHING : x.detail)),
    warnings: at(place, warnings).map((x) => x.detail),
    hint: commentAt(place),
  });
  const mentionedAt = (place) => {
    const pointers = at(place, [...faults, ...warnings]).flatMap(({ pointer, detail }) => [
      pointer,
      ...(detail.match(FIELD_IN_A_MESSAGE) ?? []).map((name) => pointerOf(name.split("."))),
    ]);
    return [...new Set(pointers)]
      .filter((pointer) => pointer !== pointerOf(place))
      .map(placeOf)
      .filter((other) => shows(other) && schemaAt(root, spec, other));
  };
  return { notes, mentionedAt };
}

/** Returns a ref for the form's element, and a function that focuses a place once it is drawn. */
function useFocus() {
  const [holder, [wanted, setWanted]] = [useRef(), useState(null)];
  useEffect(() => {
    const found = wanted && `[data-place="${CSS.escape(pointerOf(wanted))}"]`;
    if (found) focusOn(holder.current.querySelector(found));
  }, [wanted]);
  return [holder, setWanted];
}

function TopSection({ form, name, isOpen, hasMessages }) {
  const [node, inner, Overview] = [useRef(), { form, place: [name] }, OVERVIEWS.get(name)];
  // Once open it stays so, or it would close on whoever has just mended its fault.
  useEffect(() => {
    if (isOpen || hasMessages) node.current.open = true;
  }, [hasMessages]);
  return html`<details class="card" ref=${node} data-place=${pointerOf([name])}>
    <summary>${name}</summary>
    <div class="stack">
      <div><${Tools} ...${inner} /><${Messages} ...${inner} /></div>
      ${Overview && html`<${Overview} form=${form} />`}
      <${Section} ...${inner} />
    </div>
  </details>`;
}

function AsForm({ root, draft, faults, warnings = [], comments = {}, isRestore, opened = OPEN }) {
  const { spec, setSpec } = draft;
  const [holder, focus] = useFocus();
  const [removal, setRemoval] = useState(null);
  const { name, tags, training, ...shaping } = spec; // These three change no variable.
  const replace = (next, place) => {
    setSpec(next);
    if (place) focus(place);
  };
  const form = {
    root,
    base: draft.base,
    spec,
    faults,
    ...freedomUnder(isRestore ? root["x-restore"] : undefined),
    assignment: useCheck("v1/jobs/variables", shaping),
    uploads: useAnswer(withQuery("v1/datasets", { limit: 100 }), SLOW).data?.items ?? [],
    replace,
    set: (place, value) => replace(withValue(spec, place, value)),
    add: (place, value) => replace(withValue(spec, place, value), place),
    reveal: (place) =>
      nearest(spec, place).length === place.length
        ? focus(place)
        : form.add(place, firstValue(form, place)),
    remove(place) {
      const after = without(spec, place);
      setRemoval({ place, before: spec, after });
      replace(after, place.slice(0, -1));
    },
  };
  Object.assign(form, messagesOf(form, faults, warnings, comments));
  const section = (key) =>
    html`<${TopSection}
      key=${key}
      form=${form}
      name=${key}
      isOpen=${opened.includes(key)}
      hasMessages=${[...faults, ...warnings].some(({ pointer }) => placeOf(pointer)[0] === key)}
    />`;
  return html`<div class="stack" ref=${holder}>
    <div class="card" data-place="">
      <${Messages} form=${form} place=${[]} /><${Section} form=${form} place=${[]} isFlat />
    </div>
    ${Object.keys(spec)
      .filter((key) => isSection(spec[key]) && form.shows([key]))
      .map(section)}
    <div class="undo" role="status">
      ${
        removal?.after === spec &&
        html`<div class="notice row">
          Removed ${removal.place.join(".")}.
          <button onClick=${() => replace(removal.before, removal.place)}>Undo</button>
        </div>`
      }
    </div>
  </div>`;
}

function AsJson({ draft, faults, warnings = [] }) {
  const texts = (messages) => messages.map(({ pointer, detail }) => `${pointer}: ${detail}`);
  return html`<${Card}
    ><${Field}
      label="The spec as JSON"
      lines="28"
      value=${draft.json}
      set=${draft.setJson}
      faults=${draft.jsonFault ? [draft.jsonFault] : texts(faults)}
      warnings=${texts(warnings)}
  /><//>`;
}

/**
 * Edits a `draft` from `useDraft`. `faults` and `warnings` are `{pointer, detail}`, and `comments` go
 * by pointer. With `isRestore`, the form offers only what a restore may change.
 */
export function Editor(props) {
  const [{ draft }, holder, schema] = [props, useRef(), useAnswer("v1/schema", 100 * SLOW)];
  const isJson = draft.json !== null;
  const toggle = () =>
    draft.jsonFault ? focusOn(holder.current.querySelector("textarea")) : draft.showJson(!isJson);
  return html`<div class="stack" ref=${holder}>
    <div class="row">
      <button onClick=${toggle}>${isJson ? "Edit as a form" : "Edit as JSON"}</button>
      ${
        draft.isEdited &&
        html`<${Ask}
            text="Discard my edits"
            question="Discard your edits?"
            action=${draft.discard}
          />
          <small>This tab keeps your edits.</small>`
      }
    </div>
    ${isJson ? html`<${AsJson} ...${props} />` : html`<${Loaded} of=${schema}>${(root) => html`<${AsForm} root=${root} ...${props} />`}<//>`}
  </div>`;
}
