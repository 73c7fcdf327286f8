// Rewrites the optimizers' globs when a variable gets another owner.
import { withValue } from "./documents.js";

export const escaped = (text) => text.replace(/[*?[]/g, "[$&]");

/** Returns the fewest globs, each a path or a folder with `/*`, that match only the `owned` paths. */
function globsFor(owned, all) {
  const widest = (path) => {
    const folders = [...path.matchAll(/\//g)].map(({ index }) => path.slice(0, index + 1));
    const isOwned = (folder) => all.every((x) => !x.startsWith(folder) || owned.includes(x));
    const folder = folders.find(isOwned);
    return folder ? `${escaped(folder)}*` : escaped(path);
  };
  return [...new Set(owned.map(widest))];
}

/** Returns the spec with new globs for the optimizers `names`, which select what each now owns. */
export function withGlobs(spec, variables, names) {
  const trained = variables.filter((x) => x.is_trained);
  const pathsOf = (some) => some.map((x) => x.path);
  return names.reduce((result, name) => {
    const owned = trained.filter((x) => x.owners.includes(name));
    const globs = globsFor(pathsOf(owned), pathsOf(trained));
    return withValue(result, ["optimizer", name, "variables"], globs);
  }, spec);
}
