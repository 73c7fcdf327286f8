// Functions on specs as JSON. A "place" is the list of keys that leads to a field.
export const isSection = (value) =>
  value !== null && typeof value === "object" && !Array.isArray(value);
export const pointerOf = (place) =>
  place.map((key) => `/${key.replaceAll("~", "~0").replaceAll("/", "~1")}`).join("");
const own = (section, key) =>
  isSection(section) && Object.hasOwn(section, key) ? section[key] : undefined;
const keysOf = (sections) => [...new Set(sections.filter(isSection).flatMap(Object.keys))];

/** Returns a copy with a value set at a place. `undefined` stays in the form, but not in JSON. */
export function withValue(section, [key, ...rest], value) {
  return { ...section, [key]: rest.length ? withValue(own(section, key), rest, value) : value };
}

/** Returns `{place, values}` for each field in which the specs differ. */
export function differences(values, place = []) {
  if (values.some(isSection) && values.every((value) => value === undefined || isSection(value))) {
    return keysOf(values)
      .sort()
      .flatMap((key) =>
        differences(
          values.map((x) => own(x, key)),
          [...place, key],
        ),
      );
  }
  return new Set(values.map((value) => JSON.stringify(value))).size > 1 ? [{ place, values }] : [];
}

/** Returns the JSON merge patch from one spec to another. */
export function patchBetween(before, after) {
  return differences([before, after]).reduce(
    (patch, { place, values }) => withValue(patch, place, values[1] ?? null),
    {},
  );
}

/** Returns a field's schema, given its section's schema (`outer`) and that section's value. */
export function schemaOf(root, outer, section, key) {
  const field = own(fieldsOf(outer, section), key) ?? outer.additionalProperties;
  if (!isSection(field)) return {};
  const branches = (field.anyOf ?? [field]).filter((branch) => branch.type !== "null");
  const inner = branches.length === 1 ? branches[0] : {};
  return {
    ...(inner.$ref ? root.$defs[inner.$ref.split("/").at(-1)] : inner),
    description: field.description,
    default: field.default,
  };
}

/** Returns the schemas of a section's fields, including the arguments of its `type`. */
export function fieldsOf(schema, section) {
  const typed = schema.allOf?.find((rule) => rule.if.properties.type.const === section.type);
  return { ...schema.properties, ...typed?.then.properties };
}

/** Returns the longest prefix of a JSON pointer that exists in the spec. */
export function nearest(spec, pointer) {
  const place = [];
  for (const escaped of pointer.split("/").slice(1)) {
    const key = escaped.replaceAll("~1", "/").replaceAll("~0", "~");
    if (!isSection(spec) || !Object.hasOwn(spec, key)) break;
    place.push(key);
    spec = spec[key];
  }
  return pointerOf(place);
}
