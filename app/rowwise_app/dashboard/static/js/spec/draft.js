// A spec that is being edited, which the tab keeps through reloads and visits to other pages.
import { useStored } from "../stored.js";
import { useMemo } from "../view.js";
import { isSection, patchBetween, patched } from "./documents.js";

const asJson = (spec) => JSON.stringify(spec, null, 2);

function read(json) {
  try {
    const spec = JSON.parse(json);
    return isSection(spec) ? { spec } : { fault: "A spec must be a JSON object, in braces." };
  } catch (error) {
    const advice = "Mend it, or discard your edits, to go on.";
    return { fault: `The JSON cannot be read: ${error.message}. ${advice}` };
  }
}

/**
 * Returns the draft that is stored under `key`, and began as the spec `base`. When `base` changes,
 * as with a new suggestion, the edits are applied to the new one. The draft's `json` is the typed
 * text, or null while the form is shown.
 */
export function useDraft(key, base) {
  const [stored, change] = useStored(key, { base, spec: base, json: null, edits: {} });
  const isRebased = JSON.stringify(stored.base) !== JSON.stringify(base);
  // An edit that a later suggestion happens to agree with must outlast that suggestion.
  const edits = patchBetween(stored.base, stored.spec, stored.edits);
  const spec = useMemo(
    () => (isRebased ? patched(base, edits) : stored.spec),
    [stored, JSON.stringify(base)],
  );
  const jsonFault = stored.json === null ? undefined : read(stored.json).fault;
  const json = stored.json !== null && isRebased && !jsonFault ? asJson(spec) : stored.json;
  const keep = (fields) =>
    change({ base, spec, json, edits: isRebased ? edits : stored.edits, ...fields });
  return {
    base,
    spec,
    json,
    jsonFault,
    isEdited: Boolean(jsonFault) || Object.keys(patchBetween(base, spec)).length > 0,
    setSpec: (next) => keep({ spec: next }),
    setJson: (text) => keep({ json: text, spec: read(text).spec ?? spec }),
    showJson: (isShown) => keep({ json: isShown ? asJson(spec) : null }),
    discard: () => keep({ spec: base, json: null, edits: {} }),
  };
}
