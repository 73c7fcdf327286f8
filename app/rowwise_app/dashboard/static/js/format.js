// Numbers and times as people read them.
const SIZES = ["B", "kB", "MB", "GB", "TB"];
export const NONE = "–";
const unlessNull = (format) => (value) => (value == null ? NONE : format(value));
export const count = unlessNull((value) => value.toLocaleString("en"));
/** Returns a format with some significant digits, which never drops a whole number's or cents'. */
const withDigits = (digits) =>
  unlessNull((value) =>
    value && Math.abs(value) < 1e-4
      ? Number(value.toPrecision(digits)).toExponential()
      : value.toLocaleString("en", {
          maximumSignificantDigits: digits,
          maximumFractionDigits: 2,
          roundingPriority: "morePrecision",
        }),
  );
export const number = withDigits(4);
/** Returns an axis's ticks, with as many digits as tell them apart. */
export const ticks = (values) =>
  [4, 5, 6, 7, 8, 9]
    .map((digits) => values.map(withDigits(digits)))
    .find((texts) => new Set(texts).size === texts.length) ?? values.map(String);
export const prediction = withDigits(6);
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

export const metric = unlessNull((value) => value.toFixed(4));

/** Formats the monitored metric with its name, as in `auc 0.7512`. */
export const score = (metrics, monitor) =>
  monitor in metrics ? `${monitor} ${metric(metrics[monitor])}` : NONE;

/** Formats what tells apart jobs of one name: the score and the end of the id. */
export const details = (job) =>
  [job.score != null && `${job.monitor} ${metric(job.score)}`, job.id.slice(-6)]
    .filter(Boolean)
    .join(", ");

/** Returns a metric's value, negated if need be so that higher is better. */
export function signed(metrics, name) {
  const sign = /(rmse|loss|entropy|error)$/.test(name) ? -1 : 1;
  return name in metrics ? sign * metrics[name] : -Infinity;
}

/** Formats any JSON value for a table's cell. */
export function value(any) {
  if (any === undefined) return NONE;
  if (typeof any === "number" && !Number.isInteger(any)) return number(any);
  return typeof any === "string" ? any : JSON.stringify(any);
}

export const runtime = (name) => ({ tensorflow: "TensorFlow", jax: "JAX" })[name] ?? NONE;
