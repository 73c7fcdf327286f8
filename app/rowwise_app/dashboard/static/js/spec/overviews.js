// The tables above the spec's optimizers and embeddings, which follow the edits.
import { bytes, count, NONE } from "../format.js";
import { Menu, optionsOf } from "../forms.js";
import { Table } from "../parts.js";
import { html, useRef } from "../view.js";
import { placeOf } from "./documents.js";
import { entriesAt, withOwnTable } from "./edits.js";
import { withGlobs } from "./globs.js";

const FLOAT_BYTES = 4;
const ESTIMATED = "A table's number of rows is an estimate.";
const shapeOf = (variable) => variable.shape.map(count).join(" × ") || "1";
const sum = (numbers) => numbers.reduce((total, each) => total + each, 0);

/**
 * Returns the variables, and `assign(path, owner)`. The service's answer comes a little after each
 * edit, so an assignment changes the list here at once, and the next one can build on it.
 */
function useOwners(form) {
  const [{ data, isCurrent }, early] = [form.assignment, useRef()];
  const isEarly = !isCurrent && early.current?.spec === form.spec;
  const variables = isEarly ? early.current.variables : (data?.variables ?? []);
  const assign = (path, owner) => {
    const moved = variables.map((x) =>
      x.path === path ? { ...x, owners: [owner], slot_bytes: null } : x,
    );
    const { owners } = variables.find((x) => x.path === path);
    const spec = withGlobs(form.spec, moved, [owner, ...owners]);
    early.current = { spec, variables: moved };
    form.replace(spec);
  };
  return [variables, (isEarly || isCurrent) && data?.is_complete && assign];
}

/** Each variable with its optimizer, which can be chosen, and the memory of its slots. */
export function Variables({ form }) {
  const [variables, assign] = useOwners(form);
  const names = entriesAt(form.spec, "optimizer").map(([name]) => [name]);
  const owner = ({ path, owners, is_trained }) => {
    if (!is_trained) return "none: it is not trained";
    if (!form.isFree(["optimizer"])) return owners.join(" and ");
    const isSettled = owners.length === 1;
    return html`<select
      aria-label="Optimizer of ${path}"
      aria-invalid=${!isSettled}
      disabled=${!assign}
      value=${isSettled ? owners[0] : ""}
      onChange=${({ target }) => target.value && assign(path, target.value)}
    >
      ${optionsOf([...(isSettled ? [] : [["", owners.join(" and ") || "(none)"]]), ...names])}
    </select>`;
  };
  const columns = [
    ["Variable", (x) => html`<code>${x.path}</code>`, "text"],
    ["Optimizer", owner],
    ["Shape", shapeOf],
    ["Slot memory", (x) => bytes(x.slot_bytes)],
  ];
  const slotsOf = ([name]) =>
    `${name} ${bytes(sum(variables.filter((x) => x.owners[0] === name).map((x) => x.slot_bytes)))}`;
  const { data, error } = form.assignment;
  const withBadGlobs = form.faults.flatMap(({ pointer }) =>
    /^\/optimizer\/[^/]*\/variables\/\d+$/.test(pointer) ? [placeOf(pointer)[1]] : [],
  );
  const rewrite = () => form.replace(withGlobs(form.spec, variables, withBadGlobs));
  return html`<${Table}
      label="Variables"
      columns=${columns}
      rows=${variables.map((x) => ({ ...x, id: x.path }))}
      empty=${data || error ? "The variables show once the spec's faults are mended." : "Loading…"}
      short
    />
    ${
      variables.length > 0 &&
      html`<p class="faint">
        ${data?.is_complete ? `Slot memory: ${names.map(slotsOf).join(", ")}. ${ESTIMATED}` : "Mend the faults in data, embedding and model to see and assign all the variables."}
      </p>`
    }
    ${assign && withBadGlobs.length > 0 && html`<div><button onClick=${rewrite}>Rewrite the faulty globs to match this table</button></div>`}`;
}

/** Each embedding table with its size, and the way to give a column's table its own settings. */
export function Tables({ form }) {
  const rows = (form.assignment.data?.variables ?? []).flatMap((variable) => {
    const [, id] = variable.path.match(/^tables\/(.*)\/embeddings$/s) ?? [];
    return id === undefined ? [] : [{ ...variable, id }];
  });
  const listed = form.spec.embedding.columns;
  const short = Array.isArray(listed) ? listed.filter((x) => typeof x === "string") : [];
  const features = entriesAt(form.spec, "embedding", "features");
  const columnsOf = ({ id }) => [
    ...short.filter((column) => column === id),
    ...features.filter(([, feature]) => feature?.table === id).map(([column]) => column),
  ];
  const columns = [
    ["Table", (x) => x.id, "text"],
    ["Columns", (x) => columnsOf(x).join(", ") || NONE, "text"],
    ["Rows (estimated) × width", shapeOf],
    ["Size", ({ shape }) => bytes(FLOAT_BYTES * shape[0] * shape[1])],
    ["Optimizer", (x) => (x.is_trained ? x.owners.join(" and ") || "(none)" : "frozen")],
    ["Slot memory", (x) => bytes(x.slot_bytes)],
  ];
  const writeOut = (column) =>
    form.replace(withOwnTable(form.spec, column), ["embedding", "tables", column]);
  return html`${rows.length > 0 && html`<${Table} label="Tables" columns=${columns} rows=${rows} short />`}
  ${
    form.isFree(["embedding", "tables"]) &&
    html`<div class="form-grid">
      <${Menu}
        label="Give a column's table its own settings"
        options=${short.map((column) => [column])}
        onChoice=${writeOut}
      />
    </div>`
  }`;
}
