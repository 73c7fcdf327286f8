// A reliability diagram: how often rows were positive, against how likely the model found that.

import { coloursOf } from "./chart.js";
import { number } from "./format.js";
import { isDark } from "./theme.js";
import { html } from "./view.js";

const [SIDE, MARGIN] = [200, 46];

/** Draws `curves`, which are `{label, bins}`. A calibrated model's lies on the diagonal. */
export function Reliability({ title, curves }) {
  const colours = coloursOf(isDark.use());
  const colourOf = (index) => colours.lines[index % colours.lines.length];
  const values = curves.flatMap(({ bins }) => bins.flatMap((x) => [x.prediction, x.label]));
  const top = Math.min(1, Number((1.1 * Math.max(...values)).toPrecision(2)));
  const x = (value) => MARGIN + (SIDE * value) / top;
  const y = (value) => 10 + SIDE - (SIDE * value) / top;
  const described = curves.map(({ label, bins }) => {
    const pairs = bins.map((bin) => `${number(bin.prediction)} against ${number(bin.label)}`);
    return `${label}: predicted against observed, ${pairs.join(", ")}.`;
  });
  const tick = (value) =>
    html`<path
        d="M${x(0)} ${y(value)}H${x(top)}M${x(value)} ${y(0)}V${y(top)}"
        stroke=${colours.grid}
      />
      <text x=${x(value)} y=${y(0) + 14} text-anchor="middle">${number(value)}</text>
      <text x=${x(0) - 4} y=${y(value) + 3} text-anchor="end">${number(value)}</text>`;
  const curve = ({ bins }, index) =>
    html`<g fill=${colourOf(index)}>
      <polyline
        fill="none"
        stroke=${colourOf(index)}
        points=${bins.map((bin) => `${x(bin.prediction)},${y(bin.label)}`).join(" ")}
      />
      ${bins.map((bin) => html`<circle r="2.5" cx=${x(bin.prediction)} cy=${y(bin.label)} />`)}
    </g>`;
  return html`<figure class="chart reliability">
    <h3>${title}</h3>
    <svg viewBox="0 0 270 245" role="img" aria-label=${described.join(" ")} fill=${colours.axis}>
      ${[0, top / 2, top].map(tick)}
      <path
        d="M${x(0)} ${y(0)}L${x(top)} ${y(top)}"
        stroke=${colours.axis}
        stroke-dasharray="4 3"
      />
      ${curves.map(curve)}
      <text x=${x(top / 2)} y="240" text-anchor="middle">Mean prediction</text>
      <text transform="translate(9 ${y(top / 2)}) rotate(-90)" text-anchor="middle">
        Share positive
      </text>
    </svg>
    <figcaption class="row">
      ${curves.map(
        ({ label }, index) =>
          html`<small
            ><svg width="10" height="10" aria-hidden="true">
              <circle r="5" cx="5" cy="5" fill=${colourOf(index)} />
            </svg>
            ${label}</small
          >`,
      )}
    </figcaption>
  </figure>`;
}
