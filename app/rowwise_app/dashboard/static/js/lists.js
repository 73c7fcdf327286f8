// Lists as people type them: with commas between the members, and quotes around one that has a comma.
const MEMBER = /[ \t]*(?:"((?:[^"]|"")*)"|([^,\n]*?))[ \t\r]*(?:,|\n|$)/gy;

/** Returns the members of a typed list. Brackets around it, and empty members, are dropped. */
export function splitList(text) {
  const bare = text.trim().replace(/^\[(.*)\]$/s, "$1");
  return [...bare.matchAll(MEMBER)]
    .filter(([, quoted, plain]) => quoted !== undefined || plain)
    .map(([, quoted, plain]) => plain ?? quoted.replaceAll('""', '"'));
}

/** Returns a list as a text that `splitList` reads back. */
export const joinList = (members) =>
  members
    .map(String)
    .map((x) => (/^$|[,"\n]|^[\s[{]|\s$/.test(x) ? `"${x.replaceAll('"', '""')}"` : x))
    .join(", ");
