// Converts between a field's value and the text in its box. `branches` are those of its schema.
import { joinList, splitList } from "../lists.js";

const WORDS = new Map([
  ["true", true],
  ["false", false],
  ["null", null],
]);
const allows = (branches, type) => branches.some((branch) => branch.type === type);
export const listIn = (branches) => branches.find((branch) => branch.type === "array");

/** Returns the value of a text. What fits no type stays text, and validation says what is wanted. */
function single(text, branches) {
  const word = text.trim().toLowerCase();
  if (allows(branches, "string")) return text;
  if (WORDS.has(word)) return WORDS.get(word);
  return word && Number.isFinite(Number(word)) ? Number(word) : text;
}

/** Returns whether a list of numbers seems to have a comma within a number, as in "1,024, 512". */
export const hasGroupedDigits = (text, branches) =>
  Boolean(listIn(branches)) &&
  !allows(listIn(branches).members, "string") &&
  (/\d,0\d/.test(text) || (/\d,\d{3}\b/.test(text) && /\d,?[\s;]+\d/.test(text)));

/** Returns the value that a box's text stands for, or `undefined` if it is blank. */
export function parsed(text, branches) {
  const list = listIn(branches);
  if (branches.length && branches.every((x) => x.type === "string")) return text || undefined;
  if (text.trim() === "") return undefined;
  try {
    if (/^\s*[[{]/.test(text)) return JSON.parse(text);
  } catch {
    // It may be a list without quotes, or a glob.
  }
  if (!list) return single(text, branches);
  if (hasGroupedDigits(text, branches)) return text;
  const hasText = allows(list.members, "string");
  const members = splitList(hasText ? text : text.replace(/[\s;]+/g, ","));
  const values = members.map((member) => single(member, list.members));
  return values.length === 1 && branches.length > 1 ? values[0] : values;
}

/** Returns the text that `parsed` reads as this value. */
export function written(value, branches) {
  if (value === undefined) return "";
  const members = listIn(branches) || Array.isArray(value) ? [value].flat() : null;
  if (members?.length && members.every((x) => typeof x !== "object")) return joinList(members);
  return typeof value === "string" ? value : JSON.stringify(value);
}

/** Returns the few values that a field may hold, or nothing if it may hold others. */
export function choicesOf(branches) {
  const each = branches.map(
    (x) => x.enum ?? (x.type === "boolean" ? [true, false] : "const" in x && [x.const]),
  );
  return each.length && each.every(Boolean) ? each.flat().map(String) : undefined;
}
