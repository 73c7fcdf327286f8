// State that outlives a reload, or a visit to another page, for as long as the tab is open.
import { useMemo, useState } from "./view.js";

/** Returns `[value, change]` for the object stored under `key`. `change` merges fields into it. */
export function useStored(key, initial = {}) {
  const name = `rowwise-draft:${key}`;
  const held = useMemo(
    () => ({ value: { ...initial, ...JSON.parse(sessionStorage.getItem(name)) } }),
    [name],
  );
  const [, show] = useState();
  const change = (fields) => {
    show((held.value = { ...held.value, ...fields }));
    sessionStorage.setItem(name, JSON.stringify(held.value));
  };
  return [held.value, change];
}
