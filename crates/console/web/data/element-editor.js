// The dialogs that add, edit and delete one element of a collection or a stream.

import { call } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { openForm } from "../ui/dialog.js";
import { KINDS } from "./kinds.js";

/** @import { Bytes, Element } from "../lib/types.js" */
/** @typedef {{ db: number, key: Bytes, type: string, onChange: () => void }} Place */

/** Adds an element, unless `old` is given. @param {Place} place @param {Element} [old] */
export function editElement({ db, key, type, onChange }, old) {
  const { nouns, form, isFixed } = KINDS[type];
  const { body, read } = form(old);
  if (old && isFixed) return openForm({ title: `View ${nouns[0]}`, body });
  const unedited = JSON.stringify(read());
  openForm({
    title: `${old ? "Edit" : "Add"} ${nouns[0]}`,
    body,
    action: "Save",
    async submit() {
      if (old && JSON.stringify(read()) === unedited) return "Nothing was changed";
      await call("POST", "elements", { query: { db, key }, json: { old, new: { type, ...read() } } });
      onChange();
      return `Saved the ${nouns[0]}`;
    },
  });
}

/** @param {Place} place @param {Element} old */
export function deleteElement({ db, key, type, onChange }, old) {
  const { nouns, columns } = KINDS[type];
  const quoted = h("code", { class: "quoted" }, columns.map(([, , text]) => text(old)).join("\n"));
  openForm({
    title: `Delete this ${nouns[0]}?`,
    body: [quoted, h("p", { class: "muted" }, "This cannot be undone.")],
    action: `Delete ${nouns[0]}`,
    destroys: true,
    async submit() {
      // An entry's fields are not needed, and may be more than a request can hold.
      await call("POST", "elements", { query: { db, key }, json: { old: { ...old, fields: undefined } } });
      onChange();
      return `Deleted the ${nouns[0]}`;
    },
  });
}
