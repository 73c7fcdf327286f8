// State that outlives a reload, or a visit to another page, for as long as the tab is open.
import { useMemo, useState } from "./view.js";

const PREFIX = "rowwise-draft:";

/** Deletes all such state, so that the next person to sign in does not find it. */
export const forgetStored = () =>
  Object.keys(sessionStorage)
    .filter((name) => name.startsWith(PREFIX))
    .forEach((name) => sessionStorage.removeItem(name));

/** Returns `[value, change]` for the object stored under `key`. `change` merges fields into it. */
export function useStored(key, initial = {}) {
  const name = PREFIX + key;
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
