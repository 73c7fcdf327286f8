// The charts of one job or of several. The service thins a long curve, and again for a zoom.
import { call, path, withQuery } from "./api.js";
import { Chart } from "./chart.js";
import { count } from "./format.js";
import { Card, Empty, Loaded } from "./parts.js";
import { QUICK, SLOW, usePolling } from "./polling.js";
import { adjust, route } from "./routing.js";
import { html, useRef, useState } from "./view.js";

const MOST_POINTS = 6000;
const FIRST_TIMEOUT = 60_000; // Thinning millions of points takes seconds.
const NO_POINTS = [];
const CHARTS_AT_FIRST = 3;

/** Returns the `known` curves with any new points added, or `known` itself if there are none. */
async function extend(id, range, known) {
  const fetched = await call(
    "GET",
    withQuery(path`v1/jobs/${id}/curves`, { ...range, after: known?.after }),
    undefined,
    known ? {} : { timeout: FIRST_TIMEOUT },
  );
  if (!known) return fetched;
  if (fetched.after === known.after) return known;
  const curves = { ...known.curves };
  for (const [name, points] of Object.entries(fetched.curves)) {
    const before = curves[name] ?? [];
    const wentBack = points[0][0] <= before.at(-1)?.[0]; // A restart goes back to a checkpoint.
    if (wentBack || before.length + points.length > MOST_POINTS) return extend(id, range);
    curves[name] = before.concat(points);
  }
  return { curves, after: fetched.after };
}

/** A card with a chart for each metric of some jobs, which are `{id, label, monitor, ended_at}`. */
export function Curves({ jobs, marks }) {
  const { first, last } = route.use().query;
  const [showsAll, setShowsAll] = useState(false);
  const range = { first_step: first, last_step: last };
  const step = async (memory) => {
    const found = await Promise.all(
      jobs.map(({ id }, index) => extend(id, range, memory.found?.[index])),
    );
    return found.every((each, index) => each === memory.found?.[index])
      ? null
      : (memory.found = found);
  };
  const key = JSON.stringify([jobs.map(({ id }) => id), range]);
  const state = usePolling(key, step, jobs.every((job) => job.ended_at) ? SLOW : QUICK);
  // The charts stay while a zoom loads, and so keep the focus.
  const [drawn, ids] = [useRef({}), jobs.map(({ id }) => id).join()];
  if (state.data || drawn.current.ids !== ids) drawn.current = { ids, data: state.data };
  const zoom = (from, to) => adjust({ first: from === null ? null : Math.max(0, from), last: to });
  const charts = (found) => {
    const names = [...new Set(found.flatMap((each) => Object.keys(each.curves)))].sort();
    const linesOf = (name) =>
      jobs.map((job, index) => ({
        label: job.label ?? name,
        points: found[index].curves[name] ?? NO_POINTS,
      }));
    if (!names.length) return html`<${Empty}>No points ${last ? "in these steps" : "yet"}.<//>`;
    const isKey = (name) => /loss$/.test(name) || jobs.some((job) => job.monitor === name);
    const shown = showsAll || names.length <= CHARTS_AT_FIRST ? names : names.filter(isKey);
    return html`<div class="grid">
        ${shown.map((name) => html`<${Chart} key=${name} name=${name} lines=${linesOf(name)} marks=${marks} onZoom=${zoom} isZoomed=${Boolean(last)} />`)}
      </div>
      ${
        (showsAll || shown.length < names.length) &&
        html`<div class="row">
          <button onClick=${() => setShowsAll(!showsAll)}>
            ${showsAll ? "Show fewer metrics" : `Show all ${names.length} metrics`}
          </button>
        </div>`
      }`;
  };
  return html`<${Card} title="Curves">
    <${Loaded} of=${{ ...state, data: drawn.current.data }}>${charts}<//>
    <div class="row spread">
      <small>
        Drag across a chart to zoom. By keyboard, the arrows read its points, and +, − and 0 zoom.
        ${marks && ` Ticks mark checkpoints (${count(marks.checkpoints.length)}), a dotted line the best one, and dashed lines restarts (${marks.restarts.length}).`}
      </small>
      ${(first || last) && html`<button onClick=${() => zoom(null, null)}>Show all steps</button>`}
    </div>
  <//>`;
}
