// A line chart of the last minutes.

import { h, svg } from "../lib/dom.js";
import { duration } from "../lib/format.js";
import { card } from "../ui/parts.js";

/** @import { Sample } from "../lib/types.js" */
/** @typedef {{ name: string, of: (sample: Sample) => number | null }} Series */

const MIN_SPAN_MS = 30_000;
/** The plot is this wide and high, and is stretched to fit. */
const SIDE = 100;

/** @param {string} title @param {Sample[]} samples @param {(value: number) => string} format @param {Series[]} series */
export function chart(title, samples, format, series) {
  const endMs = samples.at(-1)?.at_ms ?? 0;
  const spanMs = Math.max(MIN_SPAN_MS, endMs - (samples[0]?.at_ms ?? 0));
  const peak = Math.max(0, ...series.flatMap(({ of }) => samples.map((sample) => of(sample) ?? 0)));
  const top = roundUp(peak);
  const lines = series.map(({ of }, index) => {
    const points = samples.map((sample) => {
      const value = of(sample);
      return value === null ? null : [SIDE * (1 - (endMs - sample.at_ms) / spanMs), SIDE * (1 - value / top)];
    });
    return svg("g", { class: `series-${index}` }, unbrokenRuns(points).flatMap(draw));
  });
  const grid = svg("path", { class: "grid", d: [0, SIDE / 2, SIDE].map((y) => `M0 ${y}H${SIDE}`).join("") });
  const label = `${title} over the last ${duration(spanMs)}, at most ${format(peak)}`;
  const frame = { viewBox: `0 0 ${SIDE} ${SIDE}`, preserveAspectRatio: "none", role: "img", "aria-label": label };
  const legend = series.map(({ name }, index) => h("span", { class: `swatch series-${index}` }, name));
  const plot = h(
    "div",
    { class: "chart" },
    h("div", { class: "y" }, ...[format(top), format(top / 2), "0"].map((text) => h("span", {}, text))),
    svg("svg", frame, grid, lines),
    h("div", { class: "x" }, h("span", {}, `${duration(spanMs)} ago`), h("span", {}, "now")),
    h("p", { class: "idle", hidden: peak > 0 }, "No commands lately"),
  );
  return card(title, h("div", { class: "legend" }, legend), plot);
}

/** To a number whose half is round too. @param {number} peak */
function roundUp(peak) {
  const magnitude = 10 ** Math.floor(Math.log10(Math.max(peak, 10)));
  return magnitude * ([1, 2, 3, 4, 6, 8].find((step) => step * magnitude >= peak) ?? 10);
}

/** @param {(number[] | null)[]} points */
function unbrokenRuns(points) {
  /** @type {number[][][]} */
  const runs = [[]];
  for (const point of points) {
    if (point) runs[runs.length - 1].push(point);
    else runs.push([]);
  }
  return runs.filter((run) => run.length > 0);
}

/** @param {number[][]} run */
function draw(run) {
  // The last step has no length. It makes a lone point show as a dot.
  const line = `M${run.map(([x, y]) => `${x.toFixed(2)} ${y.toFixed(2)}`).join("L")}h0`;
  return [
    svg("path", { class: "area", d: `${line}V${SIDE}H${run[0][0]}z` }),
    svg("path", { class: run.length > 1 ? "line" : "line dot", d: line }),
  ];
}
