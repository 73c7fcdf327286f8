// The form that asks what a model is for, from which a spec is suggested.
import { faultsAt, Field, Form, restOf, Submit } from "../forms.js";
import { Card, Problem } from "../parts.js";
import { html } from "../view.js";
import { inFormWords } from "./file_step.js";

const GOALS = [
  ["label", "Predict a column"],
  ["retrieval", "Recommend items, from rows of what users chose"],
];

/** Returns the request for a suggestion, from what is `given` in the form. */
export function goalOf(given) {
  const positives = given.positive_label?.split("\n").filter((line) => line.trim());
  const goal =
    given.kind === "label"
      ? { label: given.label, positive_label: positives?.length ? positives : null }
      : { user: given.user, item: given.item };
  return { ...goal, time: given.time || null };
}

export function Goal({ names, given, setGiven, onSubmit, isBusy, error }) {
  const bound = (key) => ({
    value: given[key] ?? "",
    set: (value) => setGiven({ ...given, [key]: value }),
    faults: faultsAt(error, `/${key}`).map(inFormWords),
  });
  const column = (key, label, hint) =>
    html`<${Field}
      key=${key}
      label=${label}
      hint=${hint}
      required
      options=${[["", "Choose…"], ...names.map((name) => [name])]}
      ...${bound(key)}
    />`;
  const rest = restOf(
    error,
    Object.keys(goalOf(given)).map((key) => `/${key}`),
  );
  return html`<${Card} title="2. What the model is for">
    <${Form} class="stack" onSubmit=${onSubmit}>
      <div class="form-grid">
        <${Field} label="Goal" options=${GOALS} ...${bound("kind")} />
        ${
          given.kind === "label"
            ? [
                column("label", "Column to predict", "A number, or one of two classes."),
                html`<${Field}
                  label="Positive labels"
                  hint="One on each line. Needed only if it has more than two classes."
                  lines="2"
                  ...${bound("positive_label")}
                />`,
              ]
            : [column("user", "User column"), column("item", "Item column")]
        }
        <${Field}
          label="Time column"
          hint="If you choose one, the latest rows are held out, and a recommender learns from the order of the items."
          options=${[["", "None"], ...names.map((name) => [name])]}
          ...${bound("time")}
        />
      </div>
      <${Problem} error=${rest && inFormWords(rest.message ?? rest)} />
      <div class="row"><${Submit} isBusy=${isBusy}>Suggest a spec<//></div>
    <//>
  <//>`;
}
