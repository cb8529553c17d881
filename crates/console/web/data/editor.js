// The dialogs that add, edit and delete one key.

import { call, isKind, KEY_PATH, messageOf, urlOf } from "../lib/api.js";
import { fromBase64, fromEscaped, toEscaped } from "../lib/bytes.js";
import { h } from "../lib/dom.js";
import { size } from "../lib/format.js";
import { openForm } from "../ui/dialog.js";
import { notify } from "../ui/notices.js";
import { field, textInput } from "../ui/parts.js";
import { KINDS } from "./kinds.js";
import { valueField } from "./value-field.js";

/** @import { Bytes, Entry } from "../lib/types.js" */
/** @import { Kind } from "./kinds.js" */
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
  const name = textInput({ required: true, autofocus: true });
  const [value, expiry] = [valueField(new Uint8Array(), false), expiryField(null)];
  const types = Object.entries(KINDS).map(([value, { title }]) => h("option", { value }, title));
  const type = h("select", { onchange: changeType }, h("option", { value: "string" }, "String"), types);
  const contents = h("div", { class: "stack" }, value.element);
  /** The first element, unless the type is string. @type {ReturnType<Kind["form"]> | undefined} */
  let first;
  /** The key that the user was warned about. @type {string | undefined} */
  let replaceable;

  function changeType() {
    first = KINDS[type.value]?.form();
    contents.replaceChildren(...h("div", {}, ...(first?.body ?? [value.element])).childNodes);
  }

  async function submit() {
    const query = { db, key: fromEscaped(name.value), ttl: expiry.seconds(), if_absent: true };
    if (first) {
      await call("POST", "elements", { query, json: { new: { type: type.value, ...first.read() } } });
    } else {
      query.if_absent = name.value !== replaceable;
      await call("PUT", KEY_PATH, { query, bytes: value.read() }).catch((error) => {
        if (!isKind(error, "exists")) throw error;
        replaceable = name.value;
        throw new Error("This key exists already. Save again to replace it.");
      });
    }
    onChange();
    return "Key saved";
  }

  const hint = "Write any byte as \\xNN, and a backslash as \\\\";
  const body = [field("Type", type), field("Key", name, hint), contents, expiry.element];
  openForm({ title: "Add a key", body, action: "Save", submit });
}

/** @param {Bytes} key @param {Scope} scope @param {(type: string) => void} showElements */
export async function openKey(key, scope, showElements) {
  try {
    const entry = await call("GET", "describe", { query: { db: scope.db, key } });
    if (entry.type in KINDS) showElements(entry.type);
    // A double click asks twice.
    else if (!document.querySelector("dialog")) openEditor(key, entry, scope);
  } catch (error) {
    notify(messageOf(error));
  }
}

/** @param {Bytes} key @param {number | null} ttlMs @param {Scope} scope */
export function editExpiry(key, ttlMs, scope) {
  openEditor(key, { type: "any", ttl_ms: ttlMs, value_bytes: null, preview_base64: null }, scope);
}

/** @param {Bytes} key @param {Pick<Entry, "type" | "ttl_ms" | "value_bytes" | "preview_base64">} entry @param {Scope} scope */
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
