// The edits of a spec that reach beyond one field.
import { isSection, renamed, valueAt, withValue, without } from "./documents.js";
import { escaped } from "./globs.js";
import { fieldsOf, holdsSection, schemaAt } from "./schema.js";

export const entriesAt = (spec, ...place) =>
  isSection(valueAt(spec, place)) ? Object.entries(valueAt(spec, place)) : [];

/** Returns the value with which a field starts when it is added. */
export function firstValue({ root, spec, assignment }, place) {
  const [outer, name] = [place.slice(0, -1).join("."), place.at(-1)];
  if (outer === "" && name === "optimizer") return assignment.data?.optimizer ?? {};
  if (outer === "optimizer") return { type: "adam", learning_rate: 0.001, variables: undefined };
  if (outer === "embedding.tables") return { embedding_dim: undefined };
  const schema = schemaAt(root, spec, place);
  if (!holdsSection(schema)) return undefined;
  return Object.fromEntries((schema.required ?? []).map((key) => [key, undefined]));
}

/** Returns the spec with an entry renamed. The features and globs that name a table follow it. */
export function withName(spec, place, name) {
  let result = renamed(spec, place, name);
  if (place.slice(0, -1).join(".") !== "embedding.tables") return result;
  for (const [column, feature] of entriesAt(spec, "embedding", "features"))
    if (feature?.table === place.at(-1))
      result = withValue(result, ["embedding", "features", column, "table"], name);
  const [before, after] = [place.at(-1), name].map((table) => `tables/${escaped(table)}/`);
  const follow = (glob) => (glob.startsWith?.(before) ? after + glob.slice(before.length) : glob);
  for (const [owner, optimizer] of entriesAt(spec, "optimizer"))
    if (Array.isArray(optimizer?.variables))
      result = withValue(
        result,
        ["optimizer", owner, "variables"],
        optimizer.variables.map(follow),
      );
  return result;
}

/** Returns the spec with a column of `embedding.columns` written out as a feature and a table. */
export function withOwnTable(spec, column) {
  const { columns, min_count, features, tables } = spec.embedding;
  const others = columns.filter((other) => other !== column);
  const embedding = {
    ...spec.embedding,
    columns: others,
    features: { ...features, [column]: { table: column } },
    tables: { ...tables, [column]: { embedding_dim: undefined, ...(min_count && { min_count }) } },
  };
  const idle = others.length ? [] : ["columns", "min_count"];
  return { ...spec, embedding: idle.reduce((rest, key) => without(rest, [key]), embedding) };
}

/**
 * Returns a model's or an optimizer's section under another `type`. Arguments that the type does not
 * take move to the map `shelved`, and come back with a type that takes them.
 */
export function withType(schema, section, type, shelved) {
  const [before, after] = [section, { type }].map((each) => fieldsOf(schema, each));
  const staying = Object.entries({ ...section, type }).filter(([key, value]) => {
    const goes = Object.hasOwn(before, key) && !Object.hasOwn(after, key);
    if (goes) shelved.set(key, value);
    return !goes;
  });
  const returning = [...shelved].filter(([key]) => Object.hasOwn(after, key));
  returning.forEach(([key]) => shelved.delete(key));
  return Object.fromEntries([...staying, ...returning]);
}
