// Hooks that keep a page up to date, and fetch only what is new.
import { call, path, send, withQuery } from "./api.js";
import { shared, useEffect, useMemo, useRef, useState } from "./view.js";

export const QUICK = 1500;
export const SLOW = 10_000;
const TYPING_PAUSE = 400;
const CHECK_TIMEOUT = 300_000; // A check reads files.
const PAGE = 5000;
const MOST_FETCHED_SINGLY = 5;
const refreshes = shared(0);
const failing = new Set();
/** Whether any poll of the page is failing, so that what it shows may be out of date. */
export const isStale = shared(false);

function setFailing(poll, isFailing) {
  failing[isFailing ? "add" : "delete"](poll);
  isStale.set(failing.size > 0);
}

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
  useEffect(
    () => () => {
      run.isGone = true;
      setFailing(run, false);
    },
    [run],
  );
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
      const { data, error } = run.state;
      const isRefusal = error?.status >= 400 && error.status < 500;
      setFailing(run, !run.isGone && error && (data || !isRefusal));
      if (!isOver) timer = setTimeout(queue, run.state.error ? QUICK : pause);
    };
    // Each step waits for the one before it, since both change `run.memory`.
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
  const headers = memory.tag && { "If-None-Match": memory.tag };
  const { response, content } = await send("GET", url, undefined, { headers });
  if (content) memory.tag = response.headers.get("ETag");
  return content;
}

/** Polls a URL, and returns `{data, error}`. A null URL polls nothing. */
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

/**
 * POSTs a body to a route that changes nothing, once typing has paused, and returns `{data, error,
 * isCurrent}`. Until the next answer comes, it returns the last one with `isCurrent` false.
 */
export function useCheck(url, body) {
  const [key, last] = [JSON.stringify([url, body]), useRef({})];
  const [settled, setSettled] = useState(key);
  useEffect(() => {
    const timer = setTimeout(setSettled, TYPING_PAUSE, key);
    return () => clearTimeout(timer);
  }, [key]);
  const check = async (memory) => {
    if (memory.outcome) return null;
    try {
      const options = { timeout: CHECK_TIMEOUT };
      return (memory.outcome = { data: await call("POST", ...JSON.parse(settled), options) });
    } catch (error) {
      if (!error.status || error.status >= 500) throw error; // So that it is tried again.
      return (memory.outcome = { error });
    }
  };
  const { data, error } = usePolling(settled, check, 100 * SLOW);
  const outcome = data ?? (error && { error });
  last.current = outcome ?? last.current;
  return { ...last.current, isCurrent: Boolean(outcome) && settled === key };
}
