// Reads the spec's JSON Schema: which fields a section may have, and what each may hold.
import { isSection, own } from "./documents.js";

/** Returns the kinds of value that a field may hold, apart from null, each as a plain schema. */
function branchesOf(root, field) {
  if (field.$ref) return branchesOf(root, root.$defs[field.$ref.split("/").at(-1)]);
  const branches = field.anyOf ?? field.oneOf;
  if (branches) return branches.flatMap((branch) => branchesOf(root, branch));
  if (field.type === "null") return [];
  return [
    field.type === "array" ? { ...field, members: branchesOf(root, field.items ?? {}) } : field,
  ];
}

/** Returns the schemas of a section's fields, including the arguments of its `type`. */
export function fieldsOf(schema, section) {
  const type = own(section, "type") ?? schema.properties?.type?.default;
  const typed = schema.allOf?.find((rule) => rule.if.properties.type.const === type);
  return { ...schema.properties, ...typed?.then.properties };
}

/** Returns the schema of a map's entries, such as the optimizers, or nothing for any other section. */
export const entryOf = (schema) =>
  [...Object.values(schema.patternProperties ?? {}), schema.additionalProperties].find(isSection);

/**
 * Returns the schema of the field at a place, or nothing if there is no such field. It has the
 * field's `branches`, and the properties of the branch that is an object, if one is.
 */
export function schemaAt(root, spec, place) {
  let [schema, section] = [root, spec];
  for (const key of place) {
    const field = own(fieldsOf(schema, section), key) ?? entryOf(schema);
    if (!field) return undefined;
    const branches = branchesOf(root, field);
    const { description, default: usual } = field;
    schema = {
      ...branches.find((x) => x.type === "object"),
      branches,
      description,
      default: usual,
    };
    section = own(section, key);
  }
  return schema;
}

export const holdsSection = (schema) => schema.branches.every((x) => x.type === "object");

/**
 * Returns what an editor may do under some rules, which are the schema's `x-restore` or nothing.
 * `shows(place)` is whether anything there may change, and `isFree(place)` whether all of it may.
 */
export function freedomUnder({ fixed = [], free = [] } = {}) {
  const fits = (pattern, key) =>
    pattern.endsWith("*") ? key.startsWith(pattern.slice(0, -1)) : key === pattern;
  const overlaps = (place) => (rule) =>
    rule.slice(0, place.length).every((pattern, index) => fits(pattern, place[index]));
  const covers = (place) => (rule) => rule.length <= place.length && overlaps(place)(rule);
  return {
    shows: (place) => free.some(overlaps(place)) || !fixed.some(covers(place)),
    isFree: (place) => free.some(covers(place)) || !fixed.some(overlaps(place)),
  };
}
