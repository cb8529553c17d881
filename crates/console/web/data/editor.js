// The dialogs that add, edit and delete one key.

import { call, isKind, KEY_PATH, messageOf, urlOf } from "../lib/api.js";
import { fromBase64, fromEscaped, toEscaped } from "../lib/bytes.js";
import { h } from "../lib/dom.js";
import { size } from "../lib/format.js";
import { openForm } from "../ui/dialog.js";
import { notify } from "../ui/notices.js";
import { field, textInput } from "../ui/parts.js";
import { valueField } from "./value-field.js";

/** @import { Bytes, Entry } from "../lib/types.js" */
/** @import { Scope } from "./page.js" */

/** @param {number | null} ttlMs */
export function expiryField(ttlMs) {
  const value = ttlMs === null ? "" : Math.max(1, Math.ceil(ttlMs / 1000));
  const input = h("input", { type: "number", min: 1, placeholder: "Never", value });
  return {
    element: field("Expires in seconds", input),
    seconds: () => (input.value ? input.valueAsNumber : undefined),
    isEdited: () => input.value !== input.defaultValue,
  };
}

/** @param {Scope} scope */
export function addKey({ db, onChange }) {
  const name = textInput({ required: true });
  const [value, expiry] = [valueField(new Uint8Array(), false), expiryField(null)];
  /** The key that the user was warned about. @type {string | undefined} */
  let replaceable;
  openForm({
    title: "Add a key",
    body: [field("Key", name, "Write any byte as \\xNN, and a backslash as \\\\"), value.element, expiry.element],
    action: "Save",
    async submit() {
      const query = { db, key: fromEscaped(name.value), ttl: expiry.seconds(), if_absent: name.value !== replaceable };
      await call("PUT", KEY_PATH, { query, bytes: value.read() }).catch((error) => {
        if (!isKind(error, "exists")) throw error;
        replaceable = name.value;
        throw new Error("This key exists already. Save again to replace it.");
      });
      onChange();
      return "Key saved";
    },
  });
}

/** @param {Bytes} key @param {Scope} scope */
export async function editKey(key, scope) {
  try {
    const entry = await call("GET", "describe", { query: { db: scope.db, key } });
    // A double click asks twice.
    if (!document.querySelector("dialog")) openEditor(key, entry, scope);
  } catch (error) {
    notify(messageOf(error));
  }
}

/** @param {Bytes} key @param {Entry} entry @param {Scope} scope */
function openEditor(key, { type, ttl_ms, value_bytes, preview_base64 }, { db, onChange }) {
  if (type === null) throw new Error("You may not read this key.");
  const start = fromBase64(preview_base64 ?? "");
  const isCut = start.length !== value_bytes;
  const [value, expiry] = [valueField(start, isCut), expiryField(ttl_ms)];
  value.area.autofocus = true;
  const extent = `${size(value_bytes ?? 0)}${isCut ? `, of which the first ${size(start.length)} are shown, read-only` : ""}. `;
  const download = h("a", { href: urlOf(KEY_PATH, { db, key }), download: "value.bin" }, "Download");
  openForm({
    title: "Edit a key",
    body: [
      field("Key", textInput({ value: toEscaped(key), readonly: true })),
      preview_base64 !== null && [value.element, h("small", { class: "muted" }, extent, download)],
      expiry.element,
    ],
    action: "Save",
    async submit() {
      if (value.isEdited()) {
        const ttl = expiry.isEdited() ? expiry.seconds() : "keep";
        await call("PUT", KEY_PATH, { query: { db, key, ttl, if_present: "true" }, bytes: value.read() });
      } else if (expiry.isEdited()) {
        await call("PATCH", KEY_PATH, { query: { db, key, ttl: expiry.seconds() ?? "never" } });
      } else return "Nothing was changed";
      onChange();
      return "Key saved";
    },
  });
}

/** @param {Bytes} key @param {Scope} scope */
export function deleteKey(key, { db, onChange }) {
  openForm({
    title: "Delete this key?",
    body: [h("code", { class: "quoted" }, toEscaped(key)), h("p", { class: "muted" }, "This cannot be undone.")],
    action: "Delete key",
    destroys: true,
    async submit() {
      await call("DELETE", KEY_PATH, { query: { db, key } });
      onChange();
      return "Key deleted";
    },
  });
}
