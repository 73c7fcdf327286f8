// Preact with htm's templates. Whatever a template is given becomes text, never markup.
export const { render } = preact;
export const { useEffect, useId, useLayoutEffect, useMemo, useRef, useState } = preactHooks;

const isSpace = (child) => child === " ";
const spaced = new WeakMap();
const parse = htm.bind((type, props, ...children) => {
  const [first, last] = [isSpace(children[0]), isSpace(children.at(-1))];
  return preact.h(type, props, ...children.slice(first ? 1 : 0, last ? -1 : undefined));
});

/** The template tag. A line break counts as a space, as in HTML and Prettier. htm would drop it. */
export function html(parts, ...values) {
  if (!spaced.has(parts))
    spaced.set(
      parts,
      parts.map((part) => part.replace(/\s*\n\s*/g, " ")),
    );
  return parse(spaced.get(parts), ...values);
}

/** Returns a value that components share. Its `use` hook renders again when the value changes. */
export function shared(value) {
  const listeners = new Set();
  return {
    get: () => value,
    set(next) {
      value = next;
      listeners.forEach((listener) => listener(next));
    },
    use() {
      const [, listener] = useState(value);
      useEffect(() => {
        listeners.add(listener);
        listener(value);
        return () => listeners.delete(listener);
      }, []);
      return value;
    },
  };
}
