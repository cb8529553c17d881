// The block volumes, and how hosts attach them.

import { call, messageOf } from "../lib/api.js";
import { h, render } from "../lib/dom.js";
import { plural, size } from "../lib/format.js";
import { button, card, pageHead, pill, rowButton, table, work } from "../ui/parts.js";
import { addVolume, deleteVolume, growVolume } from "./changes.js";

/** @import { Page, Status, Volume, VolumeAccess } from "../lib/types.js" */

const REFRESH_MS = 1000;

/** @returns {Page} */
export function volumesPage() {
  const element = h("div", { class: "page" });
  /** @type {Status} */
  let status;
  /** @type {Volume[] | undefined} */
  let volumes;
  /** A secret is fetched only when it is asked for. @type {VolumeAccess | undefined} */
  let access;
  let [listFailure, accessFailure] = ["", ""];
  let [isLoading, loadedAt] = [false, 0];

  async function load() {
    isLoading = true;
    try {
      [volumes, listFailure] = [await call("GET", "volumes"), ""];
    } catch (error) {
      listFailure = messageOf(error);
    }
    [isLoading, loadedAt] = [false, performance.now()];
    show();
  }

  /** @param {string} name */
  async function reveal(name) {
    try {
      [access, accessFailure] = [await call("GET", `volumes/${name}`), ""];
    } catch (error) {
      [access, accessFailure] = [undefined, messageOf(error)];
    }
    show();
  }

  function hide() {
    access = undefined;
    show();
  }

  function show() {
    const add = button("Add volume", () => addVolume(reveal), { class: "primary" });
    render(
      element,
      pageHead("Volumes", "Replicated block devices, which hosts attach with NVMe over Fabrics.", add),
      work(status),
      h("p", { class: "problem", role: "alert" }, listFailure || accessFailure),
      volumes && volumesCard(volumes, reveal),
      access && volumes?.some(({ nqn }) => nqn === access?.nqn) && accessCard(access, hide),
    );
  }

  return {
    element,
    update(next) {
      const isDue = next.version !== status?.version || performance.now() - loadedAt > REFRESH_MS;
      status = next;
      if (isDue && !isLoading && status.cluster !== null) load();
      show();
    },
  };
}

/** @param {Volume[]} volumes @param {(name: string) => unknown} reveal */
function volumesCard(volumes, reveal) {
  if (volumes.length === 0) return card("Volumes", false, h("p", { class: "card-body muted" }, "There are none yet."));
  const rows = volumes.map((volume) => [
    h("b", {}, volume.name),
    size(volume.bytes),
    stateOf(volume),
    volume.auth ? "Secret" : pill("warn", "Anyone"),
    [
      rowButton("Attach", volume.name, () => reveal(volume.name)),
      rowButton("Grow", volume.name, () => growVolume(volume)),
      rowButton("Delete", volume.name, () => deleteVolume(volume)),
    ],
  ]);
  return card("Volumes", false, table([["Name"], ["Size", "number"], ["State"], ["Access"], ["Actions", "end"]], rows));
}

/** @param {Volume} volume */
function stateOf({ state, controllers }) {
  if (state === "restoring") return pill("warn", "Restoring");
  return controllers > 0 ? pill("good", `Attached by ${plural(controllers, "path")}`) : pill("neutral", "Detached");
}

/** @param {VolumeAccess} access @param {() => void} hide */
function accessCard({ name, paths }, hide) {
  /** @param {string} transport @param {string} advice */
  const commands = (transport, advice) => {
    const lines = paths.filter((path) => path.transport === transport).map(({ connect }) => connect);
    return lines.length > 0 ? [h("p", { class: "muted" }, advice), h("code", {}, lines.join("\n"))] : [];
  };
  const body = h(
    "div",
    { class: "card-body commands" },
    paths.length === 0 && h("p", {}, "No node serves volumes yet. Start some with --nvme-listen."),
    commands("tcp", "Run all of these on the host:"),
    commands("rdma", "Or these, for RDMA:"),
  );
  return card(`Attach ${name}`, button("Hide", hide, { class: "quiet" }), body);
}
