// The dialogs that add, edit and delete one element of a collection or a stream.

import { h } from "../lib/dom.js";
import { openForm, overrulable } from "../ui/dialog.js";
import { KINDS } from "./kinds.js";

/** @import { Bytes, Element } from "../lib/types.js" */
/** @typedef {{ db: number, key: Bytes, type: string, onChange: () => void }} Place */

/** Adds an element, unless `old` is given. @param {Place} place @param {Element} [old] */
export function editElement({ db, key, type, onChange }, old) {
  const { nouns, form, isFixed, content } = KINDS[type];
  const { body, read } = form(old);
  if (old && isFixed) return openForm({ title: `View ${nouns[0]}`, body });
  const unedited = read();
  openForm({
    title: `${old ? "Edit" : "Add"} ${nouns[0]}`,
    body,
    action: "Save",
    submit: overrulable({ changed: "Save anyway", exists: `Replace ${nouns[0]}` }, async (send, overruled) => {
      const edited = read();
      if (old && isSame(edited, unedited)) return "Nothing was changed";
      // A rename takes along the value that the element has by now.
      const keep_value = Boolean(old && content && isSame(edited[content], unedited[content]));
      const if_unchanged = !keep_value && !overruled.has("changed");
      const query = { db, key, if_present: true, keep_value, if_unchanged, no_overwrite: !overruled.has("exists") };
      await send("POST", "elements", { query, json: { old, new: { type, ...edited } } });
      onChange();
      return `Saved the ${nouns[0]}`;
    }),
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
    submit: overrulable({ changed: "Delete anyway" }, async (send, overruled) => {
      const query = { db, key, if_present: true, if_unchanged: !overruled.has("changed") };
      // An entry's fields are not needed, and may be more than a request can hold.
      await send("POST", "elements", { query, json: { old: { ...old, fields: undefined } } });
      onChange();
      return `Deleted the ${nouns[0]}`;
    }),
  });
}

/** @param {unknown} a @param {unknown} b */
function isSame(a, b) {
  return JSON.stringify(a) === JSON.stringify(b);
}
