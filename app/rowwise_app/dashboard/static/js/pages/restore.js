// The page that continues a job from a checkpoint, with changes to its spec.
import { create, path } from "../api.js";
import { count, score } from "../format.js";
import { Card, Empty, Field, Form, JobLink, Loaded, Problem, Title } from "../parts.js";
import { SLOW, useAction, useAnswer } from "../polling.js";
import { adjust, go, link } from "../routing.js";
import { patchBetween } from "../spec/documents.js";
import { Editor } from "../spec/editor.js";
import { html, useState } from "../view.js";

const FIXED = ["batch_size", "seed", "threads"];

/** Returns whether a restore may change the field at this place. */
function mayChange([section, key]) {
  if (section === "model") return key === undefined || key === "embedding_l2";
  return (
    !["data", "embedding", "warm_start"].includes(section) &&
    !(section === "training" && FIXED.includes(key))
  );
}

function Restore({ job, checkpoints, chosen }) {
  const [{ spec, isRead }, setDraft] = useState({ spec: job.spec, isRead: true });
  const [run, { isBusy, error }] = useAction();
  const overrides = patchBetween(job.spec, spec);
  const submit = () =>
    run(async () =>
      go(
        link([
          "jobs",
          (
            await create(path`v1/jobs/${job.id}/restore`, {
              checkpoint_id: chosen || null,
              overrides,
            })
          ).id,
        ]),
      ),
    );
  const options = checkpoints
    .toReversed()
    .map((x) => [
      x.id,
      `Step ${count(x.iterations)}, ${score(x.metrics, job.monitor)}${x.best ? " (best)" : ""}`.replace(
        ", –",
        "",
      ),
    ]);
  const faults =
    error?.faults.map((fault) => ({
      ...fault,
      pointer: fault.pointer.replace(/^\/overrides/, ""),
    })) ?? [];
  return html`<${Form} class="stack">
    <${Card}>
      <p>
        A new job goes on from a checkpoint of <${JobLink} id=${job.id}>${job.name}<//>. To train
        for longer, raise the epochs, which are a total.
      </p>
      <div class="form-grid">
        <${Field}
          label="Checkpoint"
          value=${chosen ?? ""}
          set=${(id) => adjust({ checkpoint: id })}
          options=${[["", "The latest"], ...options]}
        />
      </div>
    <//>
    <${Editor}
      spec=${spec}
      onChange=${(next, isWhole) => setDraft({ spec: next, isRead: isWhole })}
      faults=${faults}
      shows=${mayChange}
      opened=${["training", "optimizer"]}
    />
    <div class="card stack actions">
      <${Problem} error=${error} />
      <div class="row">
        <button type="button" class="primary" disabled=${isBusy || !isRead} onClick=${submit}>
          Restore
        </button>
        <span
          >Changes:
          <code>${Object.keys(overrides).length ? JSON.stringify(overrides) : "none"}</code></span
        >
      </div>
    </div>
  <//>`;
}

export function RestorePage({ id, query }) {
  const [job, saved] = [
    useAnswer(path`v1/jobs/${id}`, 100 * SLOW),
    useAnswer(path`v1/jobs/${id}/checkpoints`, SLOW),
  ];
  const form = ({ items }) =>
    items.length
      ? html`<${Restore} job=${job.data} checkpoints=${items} chosen=${query.checkpoint} />`
      : html`<${Empty}>The job has no checkpoint.<//>`;
  return html`<${Title} text="Restore a job" /><${Loaded} of=${job.data ? saved : job}>${form}<//>`;
}
