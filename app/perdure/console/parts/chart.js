// Stacked bars over time. The table beside it carries the same numbers as text.

import { h } from "../lib/dom.js";

/** `buckets` lists `{label, values}`, with a value for each of the `names`. */
export function chart(names, buckets, format) {
  const total = ({ values }) => values.reduce((sum, value) => sum + value, 0);
  const top = roundUp(Math.max(...buckets.map(total)));
  const every = Math.ceil(buckets.length / 6);
  const bar = ({ label, values }, position) =>
    h(
      "div.bar",
      values.map((value, index) => {
        const title = `${label} · ${names[index]} · ${format(value)}`;
        return value > 0 && h("i", { "data-series": index, "--share": value / top, title });
      }),
      position % every === 0 && h("span", label),
    );
  return h(
    "div.chart",
    { role: "img", "aria-label": `Bars up to ${format(top)}` },
    h(
      "div.axis",
      [1, 0.5, 0].map((share) => h("span", format(top * share))),
    ),
    h("div.bars", buckets.map(bar)),
  );
}

export const swatch = (index) => h("i.swatch", { "data-series": index });

function roundUp(most) {
  if (!most) return 2;
  const power = 10 ** Math.floor(Math.log10(most));
  return power * [1, 2, 4, 6, 8, 10].find((step) => step * power >= most * 0.999999);
}
