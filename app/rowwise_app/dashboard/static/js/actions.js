// Runs what a user asks for, and reports its outcome even if the user has gone elsewhere meanwhile.
import { refresh } from "./polling.js";
import { go, route } from "./routing.js";
import { html, shared, useEffect, useRef, useState } from "./view.js";

const notices = shared(new Map());
const notify = (task, notice) => notices.set(new Map(notices.get()).set(task, notice));
const keepOnly = (keeps) => notices.set(new Map([...notices.get()].filter(keeps)));

/**
 * Returns `[run, {isBusy, error}, leave]`.
 *
 * `run(action, label)` performs an action, and refreshes the page. The action may return `{said,
 * href}`: what to announce, and where to go. If the user has left the page, or `leave` was called,
 * an action with a `label` ends in a notice instead. An error shows until `subject` changes.
 */
export function useAction(subject) {
  const [[state, setState], running] = [useState({}), useRef(null)];
  const leave = () => {
    const task = running.current;
    if (task) task.isLeft = true;
    if (task?.label) notify(task, { text: `“${task.label}” is still working.` });
    running.current = null;
    setState({});
  };
  useEffect(
    () => () => {
      // The component is going. If the address is the same, the user has not left: the action has
      // removed its own button, as a deletion does. It may still go to its `href`, but an error has
      // nowhere to show, and needs a notice.
      if (running.current) running.current.isHidden = true;
      if (running.current?.address !== location.hash) leave();
    },
    [],
  );
  const run = async (action, label) => {
    if (running.current) return;
    const task = (running.current = { label, address: location.hash, place: route.get().place });
    setState({ isBusy: true });
    const { said, href, error } = await (async () => (await action()) ?? {})().catch((error) => ({
      error,
    }));
    refresh();
    if (running.current === task) {
      running.current = null;
      setState({ error, subject });
    }
    if (task.isLeft || task.place !== route.get().place || (error && task.isHidden)) {
      const text = error ? `“${label}” failed. ${error.message}` : (said ?? `“${label}” is done.`);
      if (label) notify(task, { text, href, isBad: Boolean(error) });
    } else if (href) go(href);
    else if (said) announcement.set(said);
  };
  const error = state.subject === subject ? state.error : undefined;
  return [run, { isBusy: state.isBusy, error }, leave];
}

const announcement = shared("");

/** The notices of actions that were left, and the line that screen readers announce. */
export function Notices() {
  const notice = ([task, { text, href, isBad }]) =>
    html`<div class="notice row spread ${isBad ? "bad" : ""}">
      <span>${text} ${href && html`<a href=${href}>Show it</a>`}</span>
      <button onClick=${() => keepOnly(([other]) => other !== task)}>Dismiss</button>
    </div>`;
  return html`<div class="notices" role="status">
    ${[...notices.use()].map(notice)}<span class="unseen">${announcement.use()}</span>
  </div>`;
}
