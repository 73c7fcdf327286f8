// A spec that is being written: it is validated as it changes, and then submitted.
import { call, create, isOffline } from "../api.js";
import { bytes } from "../format.js";
import { Form, Problem } from "../parts.js";
import { useAction } from "../polling.js";
import { go, link } from "../routing.js";
import { html, useEffect, useState } from "../view.js";
import { Editor } from "./editor.js";

const TYPING_PAUSE = 400;

/** Splits a warning into its JSON pointer, if it has one, and its text. */
function asFault(warning) {
  const [, pointer = "", detail = warning] = warning.match(/^(\/.*?): (.*)$/s) ?? [];
  return { pointer, detail };
}

function Verdict({ plan, error, isStale }) {
  if (isStale) return "Checking…";
  if (plan) {
    const onDevice = plan.device_memory_bytes;
    return html`<span class="good">The spec is valid.</span> It needs about
      ${bytes(plan.memory_bytes)} of memory${onDevice && `, and ${bytes(onDevice)} on each device`}.`;
  }
  const count = error.faults.length;
  return html`<span class="bad"
    >${count ? `The spec has ${count} fault${count > 1 ? "s" : ""}, shown in red.` : error.message}</span
  >`;
}

/** An editor that starts from the spec `first`, with its validation and a submit button. */
export function Draft({ first, comments }) {
  const [{ spec, isRead }, setDraft] = useState({ spec: first, isRead: true });
  const [checked, setChecked] = useState({});
  const [run, { isBusy, error }] = useAction();
  const text = JSON.stringify(spec);
  useEffect(() => {
    let isCurrent = true;
    const check = async () => {
      const outcome = await call("POST", "v1/jobs/validate", spec).then(
        (plan) => ({ plan }),
        (refusal) => ({ error: refusal }),
      );
      if (isCurrent) setChecked({ ...outcome, text });
    };
    const timer = setTimeout(check, TYPING_PAUSE);
    return () => {
      isCurrent = false;
      clearTimeout(timer);
    };
  }, [text, isOffline.use()]);
  const submit = () => run(async () => go(link(["jobs", (await create("v1/jobs", spec)).id])));
  return html`<${Form} class="stack">
    <${Editor}
      spec=${spec}
      onChange=${(next, isWhole) => setDraft({ spec: next, isRead: isWhole })}
      comments=${comments}
      faults=${checked.error?.faults ?? []}
      warnings=${checked.plan?.warnings.map(asFault)}
    />
    <div class="card stack actions">
      <${Problem} error=${error} />
      <div class="row">
        <button type="button" class="primary" disabled=${isBusy || !isRead} onClick=${submit}>
          Start training
        </button>
        <span role="status"
          >${isRead ? html`<${Verdict} ...${checked} isStale=${checked.text !== text} />` : "The JSON cannot be read."}</span
        >
      </div>
    </div>
  <//>`;
}
