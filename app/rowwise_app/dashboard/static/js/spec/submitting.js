// The bar under an editor, which says whether the spec is valid, and the form that starts a job.
import { useAction } from "../actions.js";
import { create } from "../api.js";
import { focusOn } from "../focus.js";
import { bytes } from "../format.js";
import { Submit } from "../forms.js";
import { Problem } from "../parts.js";
import { useCheck } from "../polling.js";
import { link } from "../routing.js";
import { html } from "../view.js";
import { Editor } from "./editor.js";

/** Returns the `faults` and `warnings` of a check, as an editor takes them. */
export function messagesIn({ data, error }) {
  const warnings = (data?.warnings ?? []).map((warning) => {
    const [, pointer = "", detail = warning] = warning.match(/^(\/.*?): (.*)$/s) ?? [];
    return { pointer, detail };
  });
  const inSpec = (fault) => ({ ...fault, pointer: fault.pointer.replace(/^\/overrides/, "") });
  return { faults: (error?.faults ?? []).map(inSpec), warnings };
}

function showFirstFault() {
  const message = document.querySelector("main small.bad");
  focusOn(message?.closest(".field")?.querySelector("[aria-invalid]") ?? message);
}

function Verdict({ draft, check: { data, error, isCurrent } }) {
  if (draft.jsonFault) return html`<span class="bad">The JSON cannot be read.</span>`;
  if (!isCurrent) return "Checking…";
  if (data) {
    const onDevice = data.device_memory_bytes;
    return html`<span class="good">The spec is valid.</span> It needs about
      ${bytes(data.memory_bytes)} of memory${onDevice && `, and ${bytes(onDevice)} on each device`}.`;
  }
  const count = error.faults.length;
  if (!count) return html`<span class="bad">${error.message}</span>`;
  return html`<span class="bad">The spec has ${count} fault${count > 1 ? "s" : ""}.</span>
    <button class="link" onClick=${showFirstFault}>Show ${count > 1 ? "the first" : "it"}</button>`;
}

/** The bar that stays in view under an editor. Its children are the button that submits. */
export const SubmitBar = ({ draft, check, problem, children }) =>
  html`<div class="card stack actions">
    <${Problem} error=${problem} />
    <div class="row">
      ${children}<span role="status"><${Verdict} draft=${draft} check=${check} /></span>
    </div>
  </div>`;

/** An editor with the button that starts the job. `stop` says why it must not start, if so. */
export function JobForm({ draft, comments, stop }) {
  const check = useCheck("v1/jobs/validate", draft.spec);
  const [run, { isBusy, error }] = useAction(JSON.stringify(draft.spec));
  const start = async () => {
    const { id, name } = await create("v1/jobs", draft.spec);
    return { said: `The job ${name} is queued.`, href: link(["jobs", id]) };
  };
  return html`<div class="stack">
    <${Editor} draft=${draft} comments=${comments} ...${messagesIn(check)} />
    <${SubmitBar} draft=${draft} check=${check} problem=${stop || error}>
      <${Submit}
        isBusy=${isBusy}
        disabled=${Boolean(stop || draft.jsonFault)}
        onClick=${() => run(start, "Start training")}
        >Start training<//
      >
    <//>
  </div>`;
}
