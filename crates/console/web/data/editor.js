// The dialogs that add, edit and delete one key.

import { call, KEY_PATH, messageOf, urlOf } from "../lib/api.js";
import { fromBase64, fromEscaped, toEscaped } from "../lib/bytes.js";
import { h } from "../lib/dom.js";
import { size } from "../lib/format.js";
import { openForm, overrulable } from "../ui/dialog.js";
import { notify } from "../ui/notices.js";
import { field, textInput } from "../ui/parts.js";
import { KINDS } from "./kinds.js";
import { valueField } from "./value-field.js";

/** @import { Bytes, Entry } from "../lib/types.js" */
/** @import { Send } from "../ui/dialog.js" */
/** @import { Kind } from "./kinds.js" */
/** @import { Scope } from "./page.js" */

export const ESCAPES = "Write any byte as \\xNN, and a backslash as \\\\";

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

  function changeType() {
    first = KINDS[type.value]?.form();
    contents.replaceChildren(...h("div", {}, ...(first?.body ?? [value.element])).childNodes);
  }

  /** @param {Send} send @param {Set<string>} overruled */
  async function save(send, overruled) {
    const query = { db, key: fromEscaped(name.value), ttl: expiry.seconds(), if_absent: !overruled.has("exists") };
    if (first) await send("POST", "elements", { query, json: { new: { type: type.value, ...first.read() } } });
    else await send("PUT", KEY_PATH, { query, bytes: value.read() });
    onChange();
    return "Key saved";
  }

  openForm({
    title: `Add a key to database ${db}`,
    body: [field("Type", type), field("Key", name, ESCAPES), contents, expiry.element],
    action: "Save",
    // Only a string can take another key's place in one step.
    submit: (send) => overrulable(first ? {} : { exists: "Replace key" }, save)(send),
  });
}

/** @param {Bytes} key @param {Scope} scope @param {() => boolean} isWanted @param {(type: string) => void} showElements */
export async function openKey(key, scope, isWanted, showElements) {
  try {
    const entry = await call("GET", "describe", { query: { db: scope.db, key } });
    if (!isWanted()) return;
    if (entry.type in KINDS) showElements(entry.type);
    // A double click asks twice.
    else if (!document.querySelector("dialog")) openEditor(key, entry, scope);
  } catch (error) {
    notify(messageOf(error));
  }
}

/** @param {Bytes} key @param {string} type @param {number | null} ttlMs @param {Scope} scope */
export function editExpiry(key, type, ttlMs, scope) {
  openEditor(key, { type, ttl_ms: ttlMs, value_bytes: null, preview_base64: null, digest: null }, scope);
}

/**
 * @param {Bytes} key
 * @param {Pick<Entry, "type" | "ttl_ms" | "value_bytes" | "preview_base64" | "digest">} entry
 * @param {Scope} scope
 */
function openEditor(key, { type, ttl_ms, value_bytes, preview_base64, digest }, { db, onChange }) {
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
    submit: overrulable({ changed: "Save anyway" }, async (send, overruled) => {
      const target = { db, key, ...(!overruled.has("changed") && stillAs({ type, digest })) };
      if (value.isEdited()) {
        const ttl = expiry.isEdited() ? expiry.seconds() : "keep";
        await send("PUT", KEY_PATH, { query: { ...target, ttl, if_present: true }, bytes: value.read() });
      } else if (expiry.isEdited()) {
        await send("PATCH", KEY_PATH, { query: { ...target, ttl: expiry.seconds() ?? "never" } });
      } else return "Nothing was changed";
      onChange();
      return "Key saved";
    }),
  });
}

/** @param {Bytes} key @param {string | null} type As it is shown. @param {Scope} scope */
export function deleteKey(key, type, { db, onChange }) {
  /** The list has no digests. @type {Promise<Entry | undefined>} */
  const asked = call("GET", "describe", { query: { db, key } }).catch(() => undefined);
  openForm({
    title: `Delete this key from database ${db}?`,
    body: [h("code", { class: "quoted" }, toEscaped(key)), h("p", { class: "muted" }, "This cannot be undone.")],
    action: "Delete key",
    destroys: true,
    // With full disks a deletion is invalid unless it has no conditions.
    submit: overrulable({ changed: "Delete anyway", invalid: "Delete anyway" }, async (send, overruled) => {
      const conditions = overruled.size === 0 && stillAs({ type, digest: (await asked)?.digest ?? null });
      await send("DELETE", KEY_PATH, { query: { db, key, ...conditions } });
      onChange();
      return "Key deleted";
    }),
  });
}

/** The parameters by which the node refuses a key that has changed. @param {Pick<Entry, "type" | "digest">} seen */
function stillAs({ type, digest }) {
  return { if_type: type ?? undefined, if_digest: digest ?? undefined };
}
