// A data set's columns as a job would read them, in a format that can be corrected.
import { useAction } from "../actions.js";
import { call, path } from "../api.js";
import { count, percent } from "../format.js";
import { faultsAt, Field, Form, restOf } from "../forms.js";
import { joinList, splitList } from "../lists.js";
import { Problem, Table, Warnings } from "../parts.js";
import { html, useEffect, useRef, useState } from "../view.js";

const COLUMNS = [
  ["Column", (x) => x.name || "(no name)", "text"],
  ["Holds", (x) => (x.unusable ? `Not used: ${x.unusable}` : x.is_numeric ? "numbers" : "text")],
  ["Distinct", (x) => (x.unusable ? "" : count(x.distinct))],
  ["Blank", (x) => (x.unusable ? "" : percent(x.blank_share))],
  ["Examples", (x) => x.examples.join(" · "), "text"],
];
const wholeNumber = (text) => (/^\s*\d+\s*$/.test(text) ? Number(text) : text);
/** The fields of a format: the key, the label, a hint, how to read the text, and any choices. */
const FORMAT = [
  ["columns", "Column names", "For a file with no header: a, b, c.", splitList],
  ["delimiter", "Delimiter", "Such as ; or \\t. By default, the one that fits.", String],
  ["quotes", "Quotes", 'Whether " encloses a cell.', JSON.parse, ["true", "false"]],
  ["sheet", "Sheet", "Of a workbook. By default the largest.", String],
  ["skip_rows", "Lines to skip", "At the top, such as a title.", wholeNumber],
  ["encoding", "Encoding", "By default utf-8. Excel often saves cp1252.", (text) => text.trim()],
  ["decimal", "Decimal mark", "By default the values settle it.", String, [".", ","]],
  [
    "date_order",
    "Date order",
    "For dates such as 03/04/24.",
    String,
    ["day_first", "month_first", "year_first"],
  ],
  ["missing", "Marks for a blank", "Such as ?, -999.", splitList],
  ["type", "File type", "By default its name tells.", String, ["csv", "parquet", "jsonl", "xlsx"]],
  [
    "compression",
    "Compression",
    "By default its name tells.",
    String,
    ["none", "gzip", "bz2", "xz", "zip", "zstd"],
  ],
];
const LABELS = new Map(FORMAT.map(([key, label]) => [key, `“${label}”`]));

/** Returns one of the service's messages with its fields named as the forms label them. */
export const inFormWords = (message) =>
  message
    .replace(/data\.format\.(\w+)/g, (whole, key) =>
      LABELS.has(key) ? `${LABELS.get(key)} (in the file's format)` : whole,
    )
    .replace(/\bpositive_label\b/g, "“Positive labels”")
    .replace(/^\w+(?=(\[\d+\])? must)/, (key) => LABELS.get(key) ?? key);

export function Columns({ found: { columns, rows, rows_read: read, warnings } }) {
  return html`<p>
      ${read === rows ? `${count(rows)} rows.` : `About ${count(rows)} rows. These statistics are of the first ${count(read)}.`}
    </p>
    <${Warnings} texts=${warnings.map(inFormWords)} />
    <${Table} label="Columns" columns=${COLUMNS} rows=${columns} short />`;
}

/** The form for a data set's format, which the service then remembers. */
export function FormatForm({ dataset, isOpen }) {
  const [[typed, setTyped], details] = [useState({}), useRef()];
  const [run, { isBusy, error }] = useAction(typed);
  useEffect(() => {
    if (isOpen) details.current.open = true;
  }, [isOpen]);
  const textOf = (key) => {
    const stored = dataset.format[key] ?? "";
    return typed[key] ?? (Array.isArray(stored) ? joinList(stored) : String(stored));
  };
  const save = async () => {
    const given = FORMAT.filter(([key]) => textOf(key));
    const format = Object.fromEntries(given.map(([key, , , read]) => [key, read(textOf(key))]));
    await call("PUT", path`v1/datasets/${dataset.id}/format`, format);
    return { said: "The format is saved." };
  };
  const field = ([key, label, hint, , choices]) =>
    html`<${Field}
      label=${label}
      hint=${hint}
      value=${textOf(key)}
      set=${(text) => setTyped({ ...typed, [key]: text })}
      options=${choices && [["", "(detect it)"], ...choices.map((x) => [x])]}
      faults=${faultsAt(error, `/${key}`).map(inFormWords)}
    />`;
  return html`<details ref=${details}>
    <summary>Not read correctly? Set the file's format</summary>
    <${Form} class="stack" onSubmit=${() => run(save)}>
      <div class="form-grid">${FORMAT.map(field)}</div>
      <${Problem}
        error=${restOf(
          error,
          FORMAT.map(([key]) => `/${key}`),
        )}
      />
      <div class="row">
        <button aria-disabled=${Boolean(isBusy)}>Read again</button>
        <small>The data set remembers its format.</small>
      </div>
    <//>
  </details>`;
}
