// The dialogs that reshape the ring.

import { call } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { count } from "../lib/format.js";
import { untilGroupServes } from "../lib/live.js";
import { openForm } from "../ui/dialog.js";
import { field } from "../ui/parts.js";
import { POINTS } from "./partitions.js";

/** @import { Status } from "../lib/types.js" */

const KEYS_STAY = "No key is lost, and clients go on working.";

/** @param {Status} status @param {(point: number) => void} onAdded */
export function addPartition({ groups, ring }, onAdded) {
  const point = h("input", { type: "number", min: 0, max: POINTS - 1, required: true });
  const options = groups.map(({ id }) => h("option", { value: id }, `Group ${id}`));
  const owner = h("select", {}, options, h("option", { value: "" }, "A new group"));
  openForm({
    title: "Add a partition",
    body: [
      h("p", { class: "muted" }, "It takes the points from the partition before it up to its own, with their keys."),
      field("Point", point, `From 0 to ${count(POINTS - 1)}`),
      field("Owner", owner),
    ],
    action: "Add partition",
    async submit() {
      const at = point.valueAsNumber;
      // The node checks this too, but only after a new group would have been made.
      if (ring.some((other) => other.point === at)) throw new Error(`There is a partition at point ${at} already.`);
      if (owner.value === "") {
        const accepted = await call("POST", "groups", { json: { points: 0 } });
        owner.prepend(h("option", { value: accepted.group }, `Group ${accepted.group}`));
        owner.value = `${accepted.group}`;
        await untilGroupServes(accepted);
      }
      await call("PUT", `ring/${at}`, { json: { group: Number(owner.value) } });
      onAdded(at);
      return `Adding a partition at point ${at}`;
    },
  });
}

/** @param {number} point */
export function deletePartition(point) {
  openForm({
    title: `Delete the partition at point ${point}?`,
    body: [h("p", { class: "muted" }, `Its keys go to the next partition. ${KEYS_STAY}`)],
    action: "Delete partition",
    destroys: true,
    async submit() {
      await call("DELETE", `ring/${point}`);
      return `Deleting the partition at point ${point}`;
    },
  });
}

/** @param {Status} status */
export function addGroup({ nodes }) {
  const voters = nodes.filter(({ role }) => role === "voter");
  const boxes = voters.map(({ name }) => h("input", { type: "checkbox", value: name }));
  const choices = boxes.map((box) => h("label", {}, box, box.value));
  const points = h("input", { type: "number", min: 0, max: 256, placeholder: "Automatic" });
  openForm({
    title: "Add a group",
    body: [
      h("p", { class: "muted" }, `It takes over a share of the ring. ${KEYS_STAY}`),
      h("fieldset", {}, h("legend", {}, "Nodes (tick none, and the cluster chooses)"), choices),
      field("Partitions", points, "With 0 it starts without keys"),
    ],
    action: "Add group",
    async submit() {
      const chosen = boxes.filter((box) => box.checked).map((box) => box.value);
      const json = { nodes: chosen.length > 0 ? chosen : null, points: points.value ? points.valueAsNumber : null };
      const { group } = await call("POST", "groups", { json });
      return `Adding group ${group}`;
    },
  });
}

/** @param {number} id */
export function deleteGroup(id) {
  openForm({
    title: `Delete group ${id}?`,
    body: [h("p", { class: "muted" }, `Its keys move to the other groups first. ${KEYS_STAY}`)],
    action: "Delete group",
    destroys: true,
    async submit() {
      await call("DELETE", `groups/${id}`);
      return `Deleting group ${id}`;
    },
  });
}
