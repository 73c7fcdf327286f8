// One metric's curves, drawn by uPlot.
import * as format from "./format.js";
import { isDark } from "./theme.js";
import { html, useEffect, useRef, useState } from "./view.js";

const HEIGHT = 210;
const FEW_POINTS = 40;
const COLOURS = {
  light: {
    lines: ["#1d55cf", "#c2410c", "#15803d", "#a21caf", "#0e7490", "#a16207", "#be123c", "#475569"],
    axis: "#566070",
    grid: "#e8ebef",
  },
  dark: {
    lines: ["#86adff", "#fb923c", "#4ade80", "#e879f9", "#22d3ee", "#facc15", "#fb7185", "#cbd5e1"],
    axis: "#a3adbb",
    grid: "#2a313b",
  },
};

export const coloursOf = (dark) => COLOURS[dark ? "dark" : "light"];

/** Draws a tick for each checkpoint, and a line for each restart and for the best checkpoint. */
function drawMarks(plot, marks, colours) {
  const { ctx, bbox } = plot;
  const [bottom, scale] = [bbox.top + bbox.height, devicePixelRatio];
  const draw = (steps, colour, top, dashes) => {
    const places = new Set(steps.map((step) => Math.round(plot.valToPos(step, "x", true))));
    Object.assign(ctx, { strokeStyle: colour, lineWidth: 1.5 * scale });
    ctx.setLineDash(dashes.map((length) => length * scale));
    ctx.beginPath();
    for (const x of [...places].filter(
      (x) => x >= bbox.left - 1 && x <= bbox.left + bbox.width + 1,
    )) {
      ctx.moveTo(x, top);
      ctx.lineTo(x, bottom);
    }
    ctx.stroke();
  };
  ctx.save();
  draw(marks.checkpoints, colours.axis, bottom - 9 * scale, []);
  draw(marks.restarts, colours.lines[1], bbox.top, [6, 4]);
  draw(marks.best, colours.lines[2], bbox.top, [2, 3]);
  ctx.restore();
}

/** Returns uPlot's options. `latest` is a ref to the chart's current props. */
function options(labels, colours, latest) {
  const axis = {
    stroke: colours.axis,
    grid: { stroke: colours.grid, width: 1 },
    ticks: { show: false },
  };
  const line = (label, index) => ({
    label,
    stroke: colours.lines[index % colours.lines.length],
    dash: index < colours.lines.length ? [] : [6, 3],
    width: 1.6,
    spanGaps: true,
    points: { size: 5, show: () => latest.current.lines[index]?.points.length <= FEW_POINTS },
    value: (_, value) => format.number(value),
  });
  const zoom = (plot) => {
    const { left, width } = plot.select;
    const [first, last] = [left, left + width].map((x) => plot.posToVal(x, "x"));
    if (width > 0) latest.current.onZoom(Math.floor(first), Math.ceil(last));
    plot.setSelect({ width: 0, height: 0 }, false);
  };
  return {
    width: 300,
    height: HEIGHT,
    scales: {
      x: {
        time: false,
        range(_, first, high) {
          const { marks, isZoomed } = latest.current; // A restore begins before its first point.
          const low = Math.min(first, ...(isZoomed ? [] : (marks?.restarts ?? [])));
          return low === high ? [Math.max(0, low - 1), high + 1] : [low, high];
        },
      },
    },
    axes: [
      { ...axis, size: 30, space: 70 },
      {
        ...axis,
        size: (_, texts) => 24 + 7 * Math.max(5, ...(texts ?? []).map((x) => x.length)),
        values: (_, ticks) => format.ticks(ticks),
      },
    ],
    series: [{ label: "step", value: (_, step) => format.count(step) }, ...labels.map(line)],
    cursor: { y: false, drag: { x: true, y: false, setScale: false } },
    hooks: {
      setSelect: [zoom],
      draw: [(plot) => latest.current.marks && drawMarks(plot, latest.current.marks, colours)],
    },
  };
}

/** Describes a line in words, for screen readers. */
function summary(name, { label, points }) {
  const values = points.map(([, value]) => value);
  const [low, high, last] = [Math.min(...values), Math.max(...values), values.at(-1)].map(
    format.number,
  );
  return `${label === name ? name : `${name} of ${label}`}: from ${low} to ${high}, lastly ${last}.`;
}

/** Returns the point that a key moves the cursor to, among `count`, or nothing for another key. */
function movedBy(key, index, count) {
  const stride = Math.ceil(count / 10);
  const moves = {
    ArrowLeft: -1,
    ArrowRight: 1,
    PageDown: -stride,
    PageUp: stride,
    Home: -count,
    End: count,
  };
  return Object.hasOwn(moves, key)
    ? Math.max(0, Math.min(count - 1, index + moves[key]))
    : undefined;
}

/** Returns a chart's key handler, and the text of the point that the keys have reached. */
function useKeys(plot, onZoom) {
  const [[reading, setReading], reached] = [useState(""), useRef(Infinity)];
  const onKeyDown = (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    const [chart, [steps, ...columns]] = [plot.current, plot.current.data];
    const index = Math.max(
      0,
      steps.findLastIndex((step) => step <= reached.current),
    );
    const moved = movedBy(event.key, index, steps.length);
    const reach =
      { "+": 1 / 4, "=": 1 / 4, "-": 1 }[event.key] * Math.max(4, steps.at(-1) - steps[0]);
    if (moved !== undefined) {
      reached.current = steps[moved];
      chart.setCursor({ left: chart.valToPos(steps[moved], "x"), top: 0 });
      const values = columns.map(
        (x, line) => `${chart.series[line + 1].label} ${format.number(x[moved])}`,
      );
      setReading(`Step ${format.count(steps[moved])}: ${values.join(", ")}`);
    } else if (reach) onZoom(Math.floor(steps[index] - reach), Math.ceil(steps[index] + reach));
    else if (event.key === "0") onZoom(null, null);
    else return;
    event.preventDefault();
  };
  return [onKeyDown, reading];
}

/**
 * A chart of one metric. `lines` are `{label, points}`, and `marks` has the steps of `checkpoints`,
 * `restarts` and the `best`.
 */
export function Chart(props) {
  const { name, lines, marks } = props;
  const [holder, plot, latest, dark] = [useRef(), useRef(), useRef(), isDark.use()];
  const labels = lines.map((line) => line.label);
  const shape = JSON.stringify([labels, dark]);
  const [onKeyDown, reading] = useKeys(plot, props.onZoom);
  latest.current = props;
  useEffect(() => {
    const made = new uPlot(
      options(labels, coloursOf(dark), latest),
      [[], ...labels.map(() => [])],
      holder.current,
    );
    const sizes = new ResizeObserver(([{ contentRect }]) =>
      made.setSize({ width: contentRect.width, height: HEIGHT }),
    );
    sizes.observe(holder.current);
    plot.current = made;
    return () => {
      sizes.disconnect();
      made.destroy();
    };
  }, [shape]);
  useEffect(() => {
    const columns = lines.map(({ points }) => [
      points.map(([step]) => step),
      points.map(([, value]) => value),
    ]);
    plot.current.setData(uPlot.join(columns));
  }, [shape, JSON.stringify(marks), ...lines.map((line) => line.points)]);
  const label = lines
    .filter((line) => line.points.length)
    .map((line) => summary(name, line))
    .join(" ");
  return html`<figure class="chart">
    <h3>${name === "loss" ? "Training" : "Validation"} ${name}</h3>
    <div ref=${holder} role="img" aria-label=${label} tabindex="0" onKeyDown=${onKeyDown} />
    <small role="status">${reading}</small>
  </figure>`;
}
