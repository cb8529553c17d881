// The cluster at a glance.

import { h, render } from "../lib/dom.js";
import { clockTime, compact, count, latency, UNKNOWN } from "../lib/format.js";
import { totalKeys } from "../lib/health.js";
import { card, pageHead, work } from "../ui/parts.js";
import { chart } from "./chart.js";
import { groupsCard, nodesCard } from "./members.js";

/** @import { Activity, Page, Sample, Status } from "../lib/types.js" */

/** @returns {Page} */
export function clusterPage() {
  const element = h("div", { class: "page" });
  return {
    element,
    update(status, { events, samples }) {
      const members = h("div", { class: "stack" }, groupsCard(status), nodesCard(status));
      render(
        element,
        pageHead("Cluster", "Every node answers for every key. Each group keeps its keys on several nodes."),
        warningsCard(status),
        work(status),
        figures(status, samples.at(-1)),
        charts(samples),
        h("div", { class: "with-aside" }, members, eventsCard(events)),
      );
    },
  };
}

/** @param {Status} status */
function warningsCard({ warnings }) {
  const items = warnings.map((text) => h("li", {}, text));
  const attributes = { class: "card note warnings", "aria-label": "Warnings", hidden: items.length === 0 };
  return h("section", attributes, h("h2", {}, "Warnings"), h("ul", {}, items));
}

/** @param {Status} status @param {Sample} [now] */
function figures(status, now) {
  const { nodes, groups } = status;
  const shown = [
    ["Nodes up", `${nodes.filter(({ up }) => up).length} of ${nodes.length}`],
    ["Groups led", groups.length > 0 ? `${groups.filter(({ leader }) => leader).length} of ${groups.length}` : UNKNOWN],
    ["Keys", count(totalKeys(status))],
    ["Commands / s", count(now?.commands_per_second)],
    ["Latency, p99", latency(now?.p99_us)],
    ["Connections", count(now?.connections)],
  ];
  const tiles = shown.map(([name, value]) => h("div", {}, h("dt", {}, name), h("dd", {}, value)));
  return h("dl", { class: "card figures" }, tiles);
}

/** @param {Sample[]} samples */
function charts(samples) {
  return h(
    "div",
    { class: "halves" },
    chart("Throughput", samples, compact, [{ name: "commands per second", of: (s) => s.commands_per_second }]),
    chart("Latency", samples, latency, [
      { name: "median", of: (s) => s.p50_us },
      { name: "p99", of: (s) => s.p99_us },
    ]),
  );
}

/** @param {Activity["events"]} events */
function eventsCard(events) {
  const items = events
    .toReversed()
    .map(({ at_ms, tone, text }) => h("li", { class: tone }, h("span", {}, text), h("time", {}, clockTime(at_ms))));
  return card(
    "Recent events",
    false,
    h("div", { class: "events" }, h("ol", { tabindex: 0, "aria-label": "Events" }, items)),
  );
}
