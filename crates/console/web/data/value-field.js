// Edits a value as text or as hex, and never changes a byte that the user did not.

import { messageOf } from "../lib/api.js";
import { asPlainText, fromHex, toHex, utf8 } from "../lib/bytes.js";
import { h } from "../lib/dom.js";
import { field } from "../ui/parts.js";

/** @import { Bytes } from "../lib/types.js" */

/** @param {Bytes} initial @param {boolean} isCut Whether that is only the value's start, which is read-only. */
export function valueField(initial, isCut, label = "Value") {
  const text = asPlainText(initial, isCut);
  let [isHex, isEdited] = [text === undefined, false];
  const area = h("textarea", { class: "mono", rows: 9, spellcheck: "false", readonly: isCut });
  area.value = text ?? toHex(initial);
  area.oninput = () => {
    isEdited = true;
  };
  const hex = h("input", { type: "checkbox", checked: isHex, onchange: convert });
  const problem = h("small", { class: "problem", role: "alert" });

  function read() {
    if (!isEdited) return initial;
    return isHex ? fromHex(area.value) : utf8(area.value);
  }

  function convert() {
    try {
      const converted = isHex ? asPlainText(read(), isCut) : toHex(read());
      if (converted === undefined) throw new Error("These bytes are not plain text.");
      [area.value, isHex, problem.textContent] = [converted, !isHex, ""];
    } catch (error) {
      [hex.checked, problem.textContent] = [isHex, messageOf(error)];
    }
  }

  const element = h(
    "div",
    { class: "value" },
    field(label, area),
    h("label", { class: "as-hex" }, hex, "Hex"),
    problem,
  );
  return { element, area, read, isEdited: () => isEdited };
}
