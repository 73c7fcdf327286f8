// Functions on specs as JSON. A "place" is the list of keys that leads to a field.
export const isSection = (value) =>
  value !== null && typeof value === "object" && !Array.isArray(value);
export const pointerOf = (place) =>
  place.map((key) => `/${key.replaceAll("~", "~0").replaceAll("/", "~1")}`).join("");
export const own = (section, key) =>
  isSection(section) && Object.hasOwn(section, key) ? section[key] : undefined;
const keysOf = (sections) => [...new Set(sections.filter(isSection).flatMap(Object.keys))];

/** Returns a copy with a value set at a place. `undefined` stays in the form, but not in JSON. */
export function withValue(section, [key, ...rest], value) {
  return {
    ...(isSection(section) && section),
    [key]: rest.length ? withValue(own(section, key), rest, value) : value,
  };
}

export const valueAt = (spec, place) => place.reduce(own, spec);

/** Returns a copy without the field at a place. */
export function without(spec, place) {
  return withEntries(spec, place.slice(0, -1), (all) =>
    all.filter(([key]) => key !== place.at(-1)),
  );
}

/** Returns a copy in which the field at a place has another name, and keeps its position. */
export function renamed(spec, place, name) {
  const rename = ([key, value]) => [key === place.at(-1) ? name : key, value];
  return withEntries(spec, place.slice(0, -1), (all) => all.map(rename));
}

function withEntries(spec, place, change) {
  const section = Object.fromEntries(change(Object.entries(valueAt(spec, place))));
  return place.length ? withValue(spec, place, section) : section;
}

/** Returns a job's spec with its present tags. The API keeps those of its submission there. */
export const presentSpec = ({ spec, tags }) =>
  tags.length ? { ...spec, tags } : without(spec, ["tags"]);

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

/**
 * Returns the JSON merge patch from one spec to another. It also has the fields of the patch
 * `earlier`, with their present values, even where the two specs agree.
 */
export function patchBetween(before, after, earlier) {
  const changes = keysOf([before, after, earlier]).flatMap((key) => {
    const [old, now, kept] = [before, after, earlier].map((section) => own(section, key));
    if (!isSection(old) || !isSection(now)) {
      const isSame = JSON.stringify(old) === JSON.stringify(now) && kept === undefined;
      return isSame ? [] : [[key, now ?? null]];
    }
    const inner = patchBetween(old, now, kept);
    return Object.keys(inner).length ? [[key, inner]] : [];
  });
  return Object.fromEntries(changes);
}

/** Returns a spec with a JSON merge patch applied. */
export function patched(spec, patch) {
  if (!isSection(patch)) return patch;
  return Object.entries(patch).reduce(
    (result, [key, change]) =>
      change === null
        ? without(result, [key])
        : withValue(result, [key], patched(own(result, key), change)),
    isSection(spec) ? spec : {},
  );
}

export const placeOf = (pointer) =>
  pointer
    .split("/")
    .slice(1)
    .map((key) => key.replaceAll("~1", "/").replaceAll("~0", "~"));

/** Returns the longest start of a place that exists in the spec. */
export function nearest(spec, [key, ...rest]) {
  const exists = key !== undefined && isSection(spec) && Object.hasOwn(spec, key);
  return exists ? [key, ...nearest(spec[key], rest)] : [];
}
