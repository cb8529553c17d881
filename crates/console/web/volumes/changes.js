// The dialogs that add, grow and delete volumes.

import { h } from "../lib/dom.js";
import { size } from "../lib/format.js";
import { openForm } from "../ui/dialog.js";
import { field, textInput } from "../ui/parts.js";

/** @import { Volume } from "../lib/types.js" */

const GIB = 2 ** 30;

function sizeInput() {
  return h("input", { type: "number", min: 0, step: "any", required: true });
}

/** @param {(name: string) => unknown} onAdded */
export function addVolume(onAdded) {
  const [name, gib, isOpen] = [textInput({ required: true }), sizeInput(), h("input", { type: "checkbox" })];
  openForm({
    title: "Add a volume",
    body: [
      field("Name", name, "Letters, digits and . - _"),
      field("Size in GiB", gib, "It takes space only as it is written"),
      h("fieldset", {}, h("legend", {}, "Access"), h("label", {}, isOpen, "Let any host attach it, without a secret")),
    ],
    action: "Add volume",
    async submit(send) {
      const json = { name: name.value, bytes: Math.round(gib.valueAsNumber * GIB), no_auth: isOpen.checked };
      await send("POST", "volumes", { json });
      onAdded(json.name);
      return `Added volume ${json.name}`;
    },
  });
}

/** @param {Volume} volume */
export function growVolume({ name, nqn, bytes }) {
  const gib = sizeInput();
  openForm({
    title: `Grow volume ${name}`,
    body: [field("Size in GiB", gib, `It has ${size(bytes)}. Hosts see the new size at once`)],
    action: "Grow volume",
    async submit(send) {
      await send("PATCH", `volumes/${name}`, { query: { nqn }, json: { bytes: Math.round(gib.valueAsNumber * GIB) } });
      return `Grew volume ${name}`;
    },
  });
}

/** @param {Volume} volume */
export function deleteVolume({ name, nqn }) {
  openForm({
    title: `Delete volume ${name}?`,
    body: [h("p", { class: "muted" }, "All its data is lost. No host may have it attached.")],
    action: "Delete volume",
    destroys: true,
    async submit(send) {
      await send("DELETE", `volumes/${name}`, { query: { nqn } });
      return `Deleting volume ${name}`;
    },
  });
}
