// The page that starts a sweep around a job's spec.
import { useAction } from "../actions.js";
import { create, path } from "../api.js";
import { Checkbox, faultsAt, Field, Form, Menu, restOf, Submit } from "../forms.js";
import { splitList } from "../lists.js";
import { Card, JobLink, Loaded, Problem, Title } from "../parts.js";
import { SLOW, useAnswer } from "../polling.js";
import { link } from "../routing.js";
import { placeOf, pointerOf, presentSpec, valueAt, without } from "../spec/documents.js";
import { entriesAt } from "../spec/edits.js";
import { fieldsOf, holdsSection, schemaAt } from "../spec/schema.js";
import { choicesOf, listIn, parsed, written } from "../spec/values.js";
import { useStored } from "../stored.js";
import { html, useEffect, useRef } from "../view.js";

const KINDS = [
  ["range", "A range"],
  ["log", "A range on a log scale"],
  ["choices", "Some choices"],
];
/** The fields that say how a job is run or judged, or what it reads. A sweep's file may vary them. */
const UNTUNED =
  /checkpoint|^(variables|columns|features|tables|tpu|placement|threads|monitor|top_k|initial_vectors)$/;
const asNumber = (text) => parsed(text ?? "", [{ type: "number" }]);
const inSpace = (pointer) => pointerOf(["space", pointer]);

/** Returns the pointers of the fields that a sweep would usually vary, the optimizers' first. */
function variableFields(root, spec) {
  const entries = (...place) => entriesAt(spec, ...place).map(([name]) => [...place, name]);
  const within = (place) =>
    Object.keys(fieldsOf(schemaAt(root, spec, place), valueAt(spec, place)))
      .filter((key) => !UNTUNED.test(key))
      .map((key) => [...place, key])
      .flatMap((inner) => (holdsSection(schemaAt(root, spec, inner)) ? within(inner) : [inner]));
  const sections = [
    ...entries("optimizer"),
    ["model"],
    ["training"],
    ["embedding"],
    ...entries("embedding", "tables"),
  ];
  return sections.flatMap(within).map(pointerOf);
}

/** Returns how a field's form starts: around its present value, or with the values that it may have. */
function firstDimension(value, branches) {
  const choices = choicesOf(branches)?.join(", ") ?? written(value, branches);
  if (typeof value !== "number" || value <= 0) return { kind: "choices", choices };
  const [kind, factor] = Number.isInteger(value) ? ["range", 2] : ["log", 10];
  const rounded = kind === "range" ? Math.ceil : (x) => Number(x.toPrecision(3));
  const [low, high] = [value / factor, value * factor].map((x) => String(rounded(x)));
  return { kind, low, high, choices };
}

/** Returns a dimension as the API takes it, from what is typed in its form. */
function dimensionOf({ kind, low, high, choices }, branches) {
  if (kind !== "choices") return { low: asNumber(low), high: asNumber(high), log: kind === "log" };
  const texts = listIn(branches) ? choices.split("\n").filter((x) => x.trim()) : splitList(choices);
  return { choices: texts.map((text) => parsed(text, branches)) };
}

function Dimension({ pointer, typed, change, remove, isList, isNew, error }) {
  const faultsOf = (key) => faultsAt(error, `${inSpace(pointer)}/${key}`);
  const faults = faultsAt(error, inSpace(pointer));
  const ofLow = faults.filter((text) => !faultsOf("high").includes(text));
  const name = placeOf(pointer).join(".");
  const bound = (key) => ({ value: typed[key] ?? "", set: (x) => change({ ...typed, [key]: x }) });
  const holder = useRef();
  useEffect(() => {
    if (isNew) holder.current.querySelector("select").focus();
  }, []);
  return html`<fieldset ref=${holder}>
    <legend>${name}</legend>
    <div class="row tools">
      <button type="button" aria-label="Remove ${name}" onClick=${remove}>Remove</button>
    </div>
    <div class="form-grid">
      <${Field} label="Try" options=${KINDS} ...${bound("kind")} />
      ${
        typed.kind === "choices"
          ? html`<${Field}
              label="Choices"
              required
              lines=${isList ? 3 : undefined}
              hint=${isList ? "One list on each line." : "Put commas between them."}
              faults=${faults}
              ...${bound("choices")}
            />`
          : html`<${Field} label="Low" required faults=${ofLow} ...${bound("low")} />
              <${Field} label="High" required faults=${faultsOf("high")} ...${bound("high")} />`
      }
    </div>
  </fieldset>`;
}

function NewSweep({ job, root }) {
  const [typed, change] = useStored(`sweep/${job.id}`, {
    space: {},
    trials: "10",
    parallel: "1",
    prune: true,
  });
  const [spec, pointers] = [presentSpec(job), Object.keys(typed.space)];
  const branchesAt = (pointer) => schemaAt(root, spec, placeOf(pointer)).branches;
  const [run, { isBusy, error }] = useAction(typed);
  const setDimension = (pointer) => (next) =>
    change({ space: { ...typed.space, [pointer]: next } });
  const added = useRef();
  const add = (pointer) => {
    added.current = pointer;
    const value = valueAt(spec, placeOf(pointer)) ?? schemaAt(root, spec, placeOf(pointer)).default;
    setDimension(pointer)(firstDimension(value ?? undefined, branchesAt(pointer)));
  };
  const start = async () => {
    if (!pointers.length) throw new Error("Choose at least one field under “Vary”.");
    const space = pointers.map((x) => [x, dimensionOf(typed.space[x], branchesAt(x))]);
    const [trials, parallel] = [typed.trials, typed.parallel].map(asNumber);
    const request = {
      spec,
      space: Object.fromEntries(space),
      trials,
      parallel,
      prune: typed.prune,
    };
    const { id } = await create("v1/sweeps", request);
    return { said: "The sweep has started.", href: link(["sweeps", id]) };
  };
  const dimension = (pointer) =>
    html`<${Dimension}
      key=${pointer}
      pointer=${pointer}
      typed=${typed.space[pointer]}
      change=${setDimension(pointer)}
      remove=${() => change({ space: without(typed.space, [pointer]) })}
      isList=${Boolean(listIn(branchesAt(pointer)))}
      isNew=${pointer === added.current}
      error=${error}
    />`;
  const budget = (key, label) =>
    html`<${Field}
      label=${label}
      inputmode="numeric"
      required
      faults=${faultsAt(error, `/${key}`)}
      value=${typed[key]}
      set=${(text) => change({ [key]: text })}
    />`;
  const others = variableFields(root, spec).filter((pointer) => !pointers.includes(pointer));
  return html`<${Card}>
    <${Form} class="stack" onSubmit=${() => run(start, "Start the sweep")}>
      <p>
        Each trial trains the spec of <${JobLink} id=${job.id}>${job.name}<//> with other values in
        the fields that you choose. The best ${job.monitor} on the validation rows wins.
      </p>
      ${pointers.map(dimension)}
      <div class="form-grid">
        <${Menu}
          label="Vary"
          options=${others.map((x) => [x, placeOf(x).join(".")])}
          onChoice=${add}
        />
        ${budget("trials", "Trials")} ${budget("parallel", "Trials at a time")}
      </div>
      <${Checkbox}
        label="Stop a trial that is behind the median"
        checked=${typed.prune}
        set=${(prune) => change({ prune })}
      />
      <${Problem} error=${restOf(error, [...pointers.map(inSpace), "/trials", "/parallel"])} />
      <div class="row"><${Submit} isBusy=${isBusy}>Start the sweep<//></div>
    <//>
  <//>`;
}

export function NewSweepPage({ id }) {
  const [job, schema] = [path`v1/jobs/${id}`, "v1/schema"].map((url) => useAnswer(url, 100 * SLOW));
  return html`<${Title} text="New sweep" /><${Loaded} of=${job.data ? schema : job}
      >${(root) => html`<${NewSweep} job=${job.data} root=${root} />`}<//
    >`;
}
