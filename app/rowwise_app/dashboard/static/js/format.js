// Numbers and times as people read them.
const SIZES = ["B", "kB", "MB", "GB", "TB"];
export const NONE = "–";
/** The metrics by which models are compared, one for each task. */
const DECISIVE = ["auc", "ndcg_at_10", "rmse"];

const unlessNull = (format) => (value) => (value == null ? NONE : format(value));
export const count = unlessNull((value) => value.toLocaleString("en"));
export const number = unlessNull((value) =>
  Number.isInteger(value) ? count(value) : String(Number(value.toPrecision(4))),
);
export const percent = unlessNull((share) => `${(100 * share).toFixed(1)}%`);
export const time = unlessNull((text) =>
  new Date(text).toLocaleString(undefined, { dateStyle: "short", timeStyle: "short" }),
);
export const clock = (text) => new Date(text).toLocaleTimeString();
export const rate = unlessNull(
  (steps) => `${steps < 10 ? steps.toFixed(1) : count(Math.round(steps))} steps/s`,
);

export const bytes = unlessNull((size) => {
  const power = Math.min(SIZES.length - 1, Math.floor(Math.log10(Math.max(1, size)) / 3));
  return `${Number((size / 1000 ** power).toPrecision(3))} ${SIZES[power]}`;
});

export const duration = unlessNull((exact) => {
  const seconds = Math.round(exact);
  if (seconds < 90) return `${seconds} s`;
  if (seconds < 5400) return `${Math.round(seconds / 60)} min`;
  return seconds < 172_800
    ? `${(seconds / 3600).toFixed(1)} h`
    : `${count(Math.round(seconds / 86_400))} days`;
});

/** Returns the name of the metric by which a model with these metrics is compared. */
export const decisive = (metrics) => DECISIVE.find((name) => name in metrics);

/** Formats that metric with its name, as in `auc 0.7512`. */
export function score(metrics) {
  const name = decisive(metrics);
  return name ? `${name} ${metrics[name].toFixed(4)}` : NONE;
}

/** Formats any JSON value for a table's cell. */
export function value(any) {
  if (any === undefined) return NONE;
  if (typeof any === "number" && !Number.isInteger(any)) return number(any);
  return typeof any === "string" ? any : JSON.stringify(any);
}

export const runtime = (name) => ({ tensorflow: "TensorFlow", jax: "JAX" })[name] ?? NONE;
