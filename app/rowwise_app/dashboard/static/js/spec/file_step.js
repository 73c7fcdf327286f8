// A data set's columns as a job would read them, in a format that can be corrected.
import { call, path } from "../api.js";
import { count, percent } from "../format.js";
import { Field, Form, Table, Warnings } from "../parts.js";
import { html, useEffect, useState } from "../view.js";

const COLUMNS = [
  ["Column", (x) => x.name || "(no name)", "text"],
  ["Holds", (x) => (x.unusable ? `Not used: ${x.unusable}` : x.is_numeric ? "numbers" : "text")],
  ["Distinct", (x) => (x.unusable ? "" : count(x.distinct))],
  ["Blank", (x) => (x.unusable ? "" : percent(x.blank_share))],
  ["Examples", (x) => x.examples.join(" · "), "text"],
];
const listed = (text) => text.split(",").map((part) => part.trim());
const truth = (text) => ({ true: true, false: false })[text.trim().toLowerCase()] ?? text;
const FORMAT = [
  ["columns", "Column names", "For a file with no header: a, b, c.", listed],
  ["delimiter", "Delimiter", "Such as ; or \\t. By default, the one that fits.", String],
  ["quotes", "Quotes", "Type false if the file quotes nothing, or else true.", truth],
  ["sheet", "Sheet", "Of a workbook. By default the largest.", String],
  ["skip_rows", "Lines to skip", "At the top, such as a title.", Number],
  ["encoding", "Encoding", "By default utf-8. Excel often saves cp1252.", String],
  ["decimal", "Decimal mark", "A point or a comma. By default the values settle it.", String],
  ["missing", "Marks for a blank", "Such as ?, -999.", listed],
];

/** Fetches a data set's columns as read in a format, and returns `{data, error}`. */
export function useColumns(dataset, format) {
  const [state, setState] = useState({});
  useEffect(() => {
    let isCurrent = true;
    const keep = (outcome) => isCurrent && setState(outcome);
    setState({});
    call("POST", path`v1/datasets/${dataset}/columns`, { format }).then(
      (data) => keep({ data }),
      (error) => keep({ error }),
    );
    return () => (isCurrent = false);
  }, [dataset, JSON.stringify(format)]);
  return state;
}

export function Columns({ found: { columns, rows, rows_read: read, warnings } }) {
  return html`<p>
      ${read === rows ? `${count(rows)} rows.` : `About ${count(rows)} rows. These statistics are of the first ${count(read)}.`}
    </p>
    <${Warnings} texts=${warnings} />
    <${Table} label="Columns" columns=${COLUMNS} rows=${columns} short />`;
}

/** The form for a file's format, which gives `onChange` the fields that are filled in. */
export function FormatForm({ onChange, isOpen }) {
  const [typed, setTyped] = useState({});
  const submit = () =>
    onChange(
      Object.fromEntries(
        FORMAT.filter(([key]) => typed[key]).map(([key, , , parse]) => [key, parse(typed[key])]),
      ),
    );
  const field = ([key, label, hint]) =>
    html`<${Field}
      label=${label}
      hint=${hint}
      value=${typed[key] ?? ""}
      set=${(text) => setTyped({ ...typed, [key]: text })}
    />`;
  return html`<details ref=${(node) => node && isOpen && (node.open = true)}>
    <summary>Not read correctly? Set the file's format</summary>
    <${Form} class="stack" onSubmit=${submit}
      ><div class="form-grid">${FORMAT.map(field)}</div>
      <div><button>Read again</button></div><//
    >
  </details>`;
}
