// Hooks that keep a page up to date, and fetch only what is new.
import { call, path, send, withQuery } from "./api.js";
import { shared, useEffect, useMemo, useRef, useState } from "./view.js";

export const QUICK = 1500;
export const SLOW = 10_000;
const PAGE = 5000;
const MOST_FETCHED_SINGLY = 5;
const refreshes = shared(0);

/** Makes every poll run now, as after an action. */
export const refresh = () => refreshes.set(refreshes.get() + 1);
document.addEventListener("visibilitychange", refresh);

/**
 * Calls `step(memory)` again and again, `pause` milliseconds apart, and returns `{data, error}`. A
 * step returns new data, or nothing if there is none. A new `key` starts afresh with an empty
 * memory, and a null one polls nothing.
 */
export function usePolling(key, step, pause = QUICK) {
  const run = useMemo(() => ({ memory: {}, turn: Promise.resolve(), state: {} }), [key]);
  const [, show] = useState();
  const latest = useRef();
  latest.current = step;
  useEffect(() => {
    let [timer, isOver] = [null, key === null];
    const tick = async () => {
      if (isOver) return;
      try {
        if (!document.hidden || !run.state.data) {
          const data = await latest.current(run.memory);
          if (data || run.state.error) show((run.state = { data: data ?? run.state.data }));
        }
      } catch (error) {
        show((run.state = { data: error.status === 404 ? null : run.state.data, error }));
      }
      if (!isOver) timer = setTimeout(queue, run.state.error ? QUICK : pause);
    };
    // Two steps must never share the memory.
    const queue = () => (run.turn = run.turn.then(tick));
    queue();
    return () => {
      isOver = true;
      clearTimeout(timer);
    };
  }, [run, pause, refreshes.use()]);
  return run.state;
}

/** Returns a URL's JSON, or null if its ETag is the one in `memory`, which costs only a 304. */
export async function fetchIfNew(url, memory) {
  const response = await send("GET", url, undefined, memory.tag && { "If-None-Match": memory.tag });
  if (response.status === 304) return null;
  const data = await response.json();
  memory.tag = response.headers.get("ETag");
  return data;
}

/** Polls a URL, and returns `{data, error}`. */
export const useAnswer = (url, pause) =>
  usePolling(url, (memory) => fetchIfNew(url, memory), pause);

/** Polls a list that only grows, such as a log, and fetches only its new items. */
export function useFeed(url, pause) {
  const step = async (memory) => {
    let items = memory.items ?? [];
    let page;
    do {
      page = await call("GET", withQuery(url, { after: items.at(-1)?.id, limit: PAGE }));
      items = page.items.length ? items.concat(page.items) : items;
    } while (page.next);
    return items === memory.items ? null : (memory.items = items);
  };
  return usePolling(url, step, pause);
}

/** Polls a page of jobs by their revisions, and fetches only those that changed. */
export function useJobs(query, pause) {
  const step = async (memory) => {
    const known = memory.known ?? new Map();
    const { items, next } = await call("GET", withQuery("v1/jobs/revisions", query));
    const state = JSON.stringify([items, next]);
    if (state === memory.state) return null;
    const changed = items.filter(({ id, revision }) => known.get(id)?.revision !== revision);
    const fetched =
      changed.length > MOST_FETCHED_SINGLY
        ? (await call("GET", withQuery("v1/jobs", query))).items
        : await Promise.all(changed.map(({ id }) => call("GET", path`v1/jobs/${id}`)));
    const fresh = new Map(fetched.map((job) => [job.id, job]));
    const found = items.map((each) => ({
      ...each,
      job: fresh.get(each.id) ?? known.get(each.id)?.job,
    }));
    const whole = found.filter(({ job }) => job);
    Object.assign(memory, { state, known: new Map(whole.map((each) => [each.id, each])) });
    return { items: whole.map(({ job }) => job), next };
  };
  return usePolling(JSON.stringify(query), step, pause);
}

/** Returns `[run, {isBusy, error}]`, where `run` performs a user's action and refreshes. */
export function useAction() {
  const [state, setState] = useState({});
  const run = async (action) => {
    setState({ isBusy: true });
    try {
      await action();
      setState({});
      refresh();
    } catch (error) {
      setState({ error });
    }
  };
  return [run, state];
}
