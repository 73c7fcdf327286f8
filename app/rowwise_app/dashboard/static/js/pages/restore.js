// The page that continues a job from a checkpoint, with changes to its spec.
import { useAction } from "../actions.js";
import { create, path } from "../api.js";
import { Ask } from "../dialog.js";
import { count, score } from "../format.js";
import { Field, Submit } from "../forms.js";
import { Card, Empty, JobLink, Loaded, Title } from "../parts.js";
import { useAnswer, useCheck } from "../polling.js";
import { adjust, link } from "../routing.js";
import { patchBetween, presentSpec } from "../spec/documents.js";
import { useDraft } from "../spec/draft.js";
import { Editor } from "../spec/editor.js";
import { messagesIn, SubmitBar } from "../spec/submitting.js";
import { html } from "../view.js";

const GONE =
  "The chosen checkpoint has gone, as a job keeps only its newest ones and the best. Choose another.";

function Restore({ job, checkpoints, chosen }) {
  const [url, base] = [path`v1/jobs/${job.id}/restore`, presentSpec(job)];
  const draft = useDraft(`restore/${job.id}`, base);
  const overrides = patchBetween(base, draft.spec);
  const request = { checkpoint_id: chosen || null, overrides };
  const isGone = Boolean(chosen) && !checkpoints.some(({ id }) => id === chosen);
  const check = useCheck(`${url}/validate`, request);
  const [run, { isBusy, error }] = useAction(JSON.stringify(request));
  const restore = async () => {
    const { id } = await create(url, request);
    return { said: "The restore is queued.", href: link(["jobs", id]) };
  };
  const described = (x) =>
    [`Step ${count(x.iterations)}`, job.monitor in x.metrics && score(x.metrics, job.monitor)]
      .filter(Boolean)
      .join(", ") + (x.best ? " (best)" : "");
  const options = [
    ["", "The latest"],
    ...(isGone ? [[chosen, "(gone)"]] : []),
    ...checkpoints.toReversed().map((x) => [x.id, described(x)]),
  ];
  // Until the check has answered, it is not known whether the job would be empty.
  const disabled = isGone || Boolean(draft.jsonFault) || !check.isCurrent;
  const button =
    check.data?.steps_left === 0
      ? html`<${Ask}
          class="primary"
          text="Restore"
          question="Make a job that takes no step?"
          disabled=${disabled}
          action=${restore}
          ><p>
            The checkpoint is at the end of training, so the new job would only be a copy. To train
            on, go back and raise epochs, max_steps or early_stopping_patience.
          </p><//
        >`
      : html`<${Submit}
          isBusy=${isBusy}
          disabled=${disabled}
          onClick=${() => run(restore, "Restore")}
          >Restore<//
        >`;
  return html`<div class="stack">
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
          options=${options}
          faults=${isGone ? [GONE] : []}
        />
      </div>
      <p>
        Changes: <code>${Object.keys(overrides).length ? JSON.stringify(overrides) : "none"}</code>
      </p>
    <//>
    <${Editor}
      draft=${draft}
      isRestore
      opened=${["training", "optimizer"]}
      ...${messagesIn(check)}
    />
    <${SubmitBar} draft=${draft} check=${check} problem=${isGone ? GONE : error}>${button}<//>
  </div>`;
}

export function RestorePage({ id, query }) {
  const [job, saved] = [useAnswer(path`v1/jobs/${id}`), useAnswer(path`v1/jobs/${id}/checkpoints`)];
  const form = ({ items }) =>
    items.length
      ? html`<${Restore} job=${job.data} checkpoints=${items} chosen=${query.checkpoint} />`
      : html`<${Empty}>The job has no checkpoint.<//>`;
  return html`<${Title} text="Restore a job" /><${Loaded} of=${job.data ? saved : job}>${form}<//>`;
}
