// The dialogs that reshape the ring. Each sends one request, which the cluster takes whole or not at all.

import { h, render } from "../lib/dom.js";
import { count } from "../lib/format.js";
import { openForm } from "../ui/dialog.js";
import { field } from "../ui/parts.js";
import { POINTS } from "./partitions.js";

/** @import { Group, Status } from "../lib/types.js" */

const NO_PAUSE = "Clients go on working meanwhile.";

/** Warns while keys would go to a group of one node. @param {() => boolean} hasOneCopy */
function copiesWarning(hasOneCopy) {
  const element = h("p", { class: "caution", role: "alert" });
  const text = "Keys that move to a group of one node have only one copy. If that node is lost, so are they.";
  const update = () => render(element, hasOneCopy() && text);
  update();
  return { element, update };
}

/** @param {Group} [group] */
function hasOneVoter(group) {
  return group?.voters.length === 1;
}

/** @param {Status} status @param {(point: number) => void} onAdded */
export function addPartition({ groups, replicas }, onAdded) {
  const point = h("input", { type: "number", min: 0, max: POINTS - 1, required: true });
  const options = groups.map(({ id }) => h("option", { value: id }, `Group ${id}`));
  const owner = h("select", {}, options, h("option", { value: "" }, "A new group"));
  const copies = copiesWarning(() => (owner.value ? hasOneVoter(groups[owner.selectedIndex]) : replicas === 1));
  owner.onchange = copies.update;
  openForm({
    title: "Add a partition",
    body: [
      h("p", { class: "muted" }, "It takes the points from the partition before it up to its own, with their keys."),
      field("Point", point, `From 0 to ${count(POINTS - 1)}`),
      field("Owner", owner),
      copies.element,
    ],
    action: "Add partition",
    async submit(send) {
      const at = point.valueAsNumber;
      await send("PUT", `ring/${at}`, { json: { group: owner.value ? Number(owner.value) : null } });
      onAdded(at);
      return `Adding a partition at point ${at}`;
    },
  });
}

/** @param {Status} status @param {number} point */
export function deletePartition({ groups, ring }, point) {
  const next = ring.find((other) => other.point > point) ?? ring[0];
  const copies = copiesWarning(() => hasOneVoter(groups.find(({ id }) => id === next.group)));
  openForm({
    title: `Delete the partition at point ${point}?`,
    body: [h("p", { class: "muted" }, `Its keys go to the next partition. ${NO_PAUSE}`), copies.element],
    action: "Delete partition",
    destroys: true,
    async submit(send) {
      await send("DELETE", `ring/${point}`);
      return `Deleting the partition at point ${point}`;
    },
  });
}

/** @param {Status} status */
export function addGroup({ nodes, replicas }) {
  const voters = nodes.filter(({ role }) => role === "voter");
  const boxes = voters.map(({ name }) => h("input", { type: "checkbox", value: name }));
  const chosen = () => boxes.filter((box) => box.checked).map((box) => box.value);
  const copies = copiesWarning(() => (chosen().length || replicas) === 1);
  const choices = boxes.map((box) => h("label", { onchange: copies.update }, box, box.value));
  const points = h("input", { type: "number", min: 0, max: 256, placeholder: "Automatic" });
  openForm({
    title: "Add a group",
    body: [
      h("p", { class: "muted" }, `It takes over a share of the ring. ${NO_PAUSE}`),
      h("fieldset", {}, h("legend", {}, "Nodes (tick none, and the cluster chooses)"), choices),
      field("Partitions", points, "With 0 it starts without keys"),
      copies.element,
    ],
    action: "Add group",
    async submit(send) {
      const json = { nodes: chosen().length > 0 ? chosen() : null, points: points.value ? points.valueAsNumber : null };
      const { group } = await send("POST", "groups", { json });
      return `Adding group ${group}`;
    },
  });
}

/** @param {Status} status @param {number} id */
export function deleteGroup({ groups }, id) {
  const copies = copiesWarning(() => groups.some((other) => other.id !== id && hasOneVoter(other)));
  openForm({
    title: `Delete group ${id}?`,
    body: [h("p", { class: "muted" }, `Its keys move to the other groups first. ${NO_PAUSE}`), copies.element],
    action: "Delete group",
    destroys: true,
    async submit(send) {
      await send("DELETE", `groups/${id}`);
      return `Deleting group ${id}`;
    },
  });
}
