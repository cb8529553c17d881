// The ring as a clock face, with point 0 at the top.

import { svg } from "../lib/dom.js";
import { count } from "../lib/format.js";
import { colourOf } from "../ui/parts.js";
import { POINTS } from "./partitions.js";

/** @import { Partition } from "./partitions.js" */

const RADIUS = 150;
const RIM = RADIUS + 26;

/** @param {number} point @param {number} radius */
function at(point, radius) {
  const angle = (2 * Math.PI * point) / POINTS;
  return [radius * Math.sin(angle), -radius * Math.cos(angle)].map((length) => Number(length.toFixed(2)));
}

/** @param {Partition[]} partitions @param {import("../lib/types.js").Landing} [landing] */
export function drawRing(partitions, landing) {
  const [headline, detail] = landing
    ? [`Group ${landing.group}`, `point ${count(landing.point)}`]
    : [count(partitions.length), partitions.length === 1 ? "partition" : "partitions"];
  return svg(
    "svg",
    { class: "ring", viewBox: "-200 -200 400 400", role: "img", "aria-label": `The ring: ${headline} ${detail}` },
    svg("circle", { class: "track", r: RADIUS }),
    svg("g", {}, partitions.map(drawPartition)),
    svg("g", {}, [0, 1, 2, 3].map(drawQuarter)),
    svg("text", { class: "headline", y: -6 }, headline),
    svg("text", { y: 24 }, detail),
    landing && drawPointer(landing.point),
  );
}

/** @param {Partition} partition */
function drawPartition({ point, group, first, points }) {
  // In two halves, because one SVG arc can't be a whole circle.
  const [start, middle, end] = [0, 0.5, 1].map((part) => at(first + points * part, RADIUS));
  const curve = `A${RADIUS} ${RADIUS} 0 0 1`;
  const [cx, cy] = at(point + 1, RIM);
  return svg(
    "g",
    { class: colourOf(group) },
    svg("title", {}, `Group ${group}: points ${count(first)} to ${count(point)}`),
    svg("path", { class: "arc", d: `M${start}${curve} ${middle}${curve} ${end}` }),
    svg("path", { class: "edge", d: `M${at(first, RADIUS - 16)}L${at(first, RADIUS + 16)}` }),
    svg("circle", { class: "virtual-node", cx, cy, r: 4 }),
  );
}

/** @param {number} quarter */
function drawQuarter(quarter) {
  const point = (quarter * POINTS) / 4;
  const [x, y] = at(point, RADIUS - (quarter % 2 === 0 ? 30 : 42));
  return svg("text", { class: "scale", x, y }, count(point));
}

/** @param {number} point */
function drawPointer(point) {
  const [cx, cy] = at(point, RADIUS);
  return svg(
    "g",
    { class: "pointer" },
    svg("path", { d: `M${at(point, 76)}L${cx},${cy}` }),
    svg("circle", { cx, cy, r: 7 }),
  );
}
