// The dialog that scores a job's model, and the one that a name serves, on the same rows.

import { call, create, path, withQuery } from "../api.js";
import { Ask } from "../dialog.js";
import { Field } from "../forms.js";
import { link } from "../routing.js";
import { html, useState } from "../view.js";

export function Challenge({ job }) {
  const [[models, datasets], setLists] = useState([[], []]);
  const [[chosenName, setName], [chosenRows, setRows]] = [useState(), useState()];
  const own = ["test", "validation"].filter((split) => job.spec.data[split]);
  const sources = [
    ...own.map((split) => [split, `This job's ${split} rows`]),
    ...datasets.map(({ id, name }) => [id, name]),
  ];
  const [name, rows] = [chosenName ?? models[0]?.name, chosenRows ?? sources[0]?.[0]];
  const list = async (kind) => (await call("GET", withQuery(`v1/${kind}`, { limit: 1000 }))).items;
  const compare = async () => {
    if (!name)
      throw new Error("No name serves a model yet. Choose “Serve by name” on a job first.");
    if (!rows) throw new Error("There are no rows to score. Upload a labelled file first.");
    const body = { data: own.includes(rows) ? job.spec.data[rows] : rows };
    const served = await create(path`v1/models/${name}/evaluate`, body);
    const candidate = await create(path`v1/jobs/${job.id}/evaluate`, body);
    const href = link(["compare"], { jobs: `${candidate.id},${served.id}`, served: name });
    return { said: "Both evaluations are queued.", href };
  };
  return html`<${Ask}
    text="Compare with served"
    question="Score this model and a served one on the same rows?"
    action=${compare}
    onOpen=${async () => setLists(await Promise.all(["models", "datasets"].map(list)))}
  >
    <${Field}
      label="Served name"
      value=${name}
      set=${setName}
      options=${models.map((x) => [x.name])}
    />
    <${Field}
      label="Rows"
      value=${rows}
      set=${setRows}
      options=${sources}
      hint="Choose labelled rows that neither model trained on."
    />
  <//>`;
}
