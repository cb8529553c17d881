// The ring: who owns what, where a key lands, and the ways to change it.

import { call, messageOf } from "../lib/api.js";
import { fromEscaped } from "../lib/bytes.js";
import { h, render } from "../lib/dom.js";
import { count, percent } from "../lib/format.js";
import {
  button,
  card,
  colourOf,
  field,
  groupName,
  pageHead,
  pager,
  rowButton,
  table,
  textInput,
  work,
} from "../ui/parts.js";
import { addGroup, addPartition, deleteGroup, deletePartition } from "./changes.js";
import { drawRing } from "./drawing.js";
import { POINTS, partitionsOf } from "./partitions.js";

/** @import { Landing, Page, Status } from "../lib/types.js" */
/** @import { Partition } from "./partitions.js" */

const PAGE_ROWS = 8;

/** @returns {Page} */
export function ringPage() {
  /** @type {Status} */
  let status;
  /** @type {Landing | undefined} */
  let landing;
  let failure = "";
  /** The list shows the page that has this point. */
  let listedPoint = 0;

  const key = textInput({ placeholder: "user:42", oninput: locate });
  const [head, drawing, tables] = [h("div", { class: "stack" }), h("div"), h("div", { class: "stack" })];
  const answer = h("p", { class: "muted landing", role: "status" });
  const finder = h("div", { class: "card-body" }, drawing, field("Where does a key land?", key), answer);
  const columns = h("div", { class: "ring-columns" }, card("Key space", false, finder), tables);

  async function locate() {
    const asked = key.value;
    try {
      const found = asked ? await call("GET", "locate", { query: { key: fromEscaped(asked) } }) : undefined;
      if (asked === key.value) [landing, failure] = [found, ""];
    } catch (error) {
      [landing, failure] = [undefined, messageOf(error)];
    }
    show();
  }

  /** @param {number} point */
  function list(point) {
    listedPoint = point;
    show();
  }

  function show() {
    const partitions = partitionsOf(status.ring);
    const title = pageHead(
      "Ring",
      `A key hashes to one of ${count(POINTS)} points, and belongs to the next partition clockwise.`,
      button("Add group", () => addGroup(status)),
      button("Add partition", () => addPartition(status, list), { class: "primary" }),
    );
    render(head, title, work(status));
    render(drawing, drawRing(partitions, landing));
    render(answer, landing ? describe(landing) : failure || "Type any key. It need not exist.");
    render(tables, sharesCard(status, partitions), partitionsCard(status, partitions, listedPoint, list));
  }

  return {
    element: h("div", { class: "page" }, head, columns),
    update(next) {
      status = next;
      if (key.value) locate();
      else show();
    },
  };
}

/** @param {Landing} landing */
function describe({ point, slot, group, leader }) {
  const led = leader ? `led by ${leader}` : "without a leader";
  return `Point ${count(point)} (slot ${count(slot)}) is in group ${group}, ${led}.`;
}

/** @param {Status} status @param {Partition[]} partitions */
function sharesCard(status, partitions) {
  const { groups } = status;
  const rows = groups.map(({ id, points, keys }) => {
    const bar = h("progress", {
      class: colourOf(id),
      max: POINTS,
      value: points,
      "aria-label": `Share of group ${id}`,
    });
    return [
      groupName(id),
      h("div", { class: "share" }, bar, percent(points / POINTS)),
      count(partitions.filter(({ group }) => group === id).length),
      count(keys),
      groups.length > 1 && rowButton("Delete", `group ${id}`, () => deleteGroup(status, id)),
    ];
  });
  const shares = table(
    [["Group"], ["Share"], ["Partitions", "number wide-only"], ["Keys", "number"], ["Actions", "end"]],
    rows,
  );
  return card("Groups", false, shares);
}

/**
 * @param {Status} status @param {Partition[]} partitions
 * @param {number} listedPoint @param {(point: number) => void} list
 */
function partitionsCard(status, partitions, listedPoint, list) {
  const index = Math.min(partitions.filter(({ point }) => point < listedPoint).length, partitions.length - 1);
  const start = Math.max(0, index - (index % PAGE_ROWS));
  const end = Math.min(start + PAGE_ROWS, partitions.length);
  const rows = partitions
    .slice(start, end)
    .map(({ point, group, first, points }) => [
      h("b", {}, count(point)),
      groupName(group),
      `${count(first)} to ${count(point)}`,
      percent(points / POINTS),
      partitions.length > 1 &&
        rowButton("Delete", `the partition at point ${point}`, () => deletePartition(status, point)),
    ]);
  return card(
    "Partitions",
    h("small", { class: "muted" }, "Each ends at a virtual node"),
    table([["Point"], ["Owner"], ["Covers", "wide-only"], ["Share", "number"], ["Actions", "end"]], rows),
    pager(
      end > 0 ? `${start + 1} to ${end} of ${count(partitions.length)}` : "None yet",
      start > 0 && (() => list(partitions[start - 1].point)),
      end < partitions.length && (() => list(partitions[end].point)),
    ),
  );
}
