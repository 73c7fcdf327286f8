// A button that asks for confirmation, and for any details, before it acts.
import { useAction } from "./actions.js";
import { Form, restOf, Submit } from "./forms.js";
import { Problem } from "./parts.js";
import { html, useEffect, useId, useRef, useState } from "./view.js";

/**
 * A button with a dialog, which stays open and shows why if `action` fails. `action` is as for
 * `useAction`. The children may be a function of the error, to show its faults at `pointers` beside
 * their fields. Other props go to the button.
 */
export function Ask({ text, question, action, onOpen, pointers = [], children, ...given }) {
  const [dialog, id, [isOpen, setIsOpen]] = [useRef(), useId(), useState(false)];
  const [edits, setEdits] = useState(0);
  const [run, { isBusy, error }, leave] = useAction(edits);
  const isDone = useRef(false);
  useEffect(() => {
    if (isOpen) dialog.current.showModal();
  }, [isOpen]);
  const confirm = () =>
    run(async () => {
      const asked = dialog.current;
      const outcome = await action();
      isDone.current = asked.open;
      asked.close();
      return outcome;
    }, text);
  const open = () => {
    isDone.current = false;
    if (onOpen) run(async () => void (await onOpen()));
    setIsOpen(true);
  };
  const closed = () => {
    if (!isDone.current) leave();
    setIsOpen(false);
  };
  return html`<button type="button" onClick=${open} ...${given}>${text}</button> ${
      isOpen &&
      html`<dialog ref=${dialog} class="card" aria-labelledby=${id} onClose=${closed}>
        <${Form} class="stack" onSubmit=${confirm} onInput=${() => setEdits(edits + 1)}>
          <h2 id=${id}>${question}</h2>
          ${typeof children === "function" ? children(error) : children}
          <${Problem} error=${restOf(error, pointers)} />
          <div class="row">
            <button type="button" onClick=${() => dialog.current.close()}>Back</button>
            <${Submit} isBusy=${isBusy}>${text}<//>
          </div>
          ${isBusy && html`<small>Going back does not stop it. A notice will say how it ended.</small>`}
        <//>
      </dialog>`
    }`;
}
