// A form in a modal dialog. The browser traps the focus, closes it on Escape and gives the focus back.

import { messageOf } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { notify } from "./notices.js";
import { button } from "./parts.js";

/** @import { Child } from "../lib/dom.js" */

/**
 * @typedef {object} Form
 * @property {string} title
 * @property {Child[]} body
 * @property {string} [action] The submit button's text. Without one, the form is only for reading.
 * @property {boolean} [destroys] Then the focus starts on Cancel.
 * @property {(closed: AbortSignal) => Promise<string>} [submit] Returns a notice. An error keeps the dialog open.
 */

/** @param {Form} form */
export function openForm({ title, body, action, destroys, submit }) {
  const closing = new AbortController();
  const problem = h("p", { class: "problem", role: "alert" });
  const cancel = button(action ? "Cancel" : "Close", () => dialog.close(), { autofocus: destroys });
  const confirm = h("button", { class: destroys ? "danger" : "primary" }, action);

  /** @param {Event} event */
  async function onsubmit(event) {
    event.preventDefault();
    if (!submit || confirm.ariaDisabled === "true") return;
    confirm.ariaDisabled = "true";
    problem.textContent = "";
    try {
      notify(await submit(closing.signal));
      dialog.close();
    } catch (error) {
      if (closing.signal.aborted) notify(messageOf(error));
      problem.textContent = messageOf(error);
    }
    confirm.ariaDisabled = "false";
  }

  function onclose() {
    closing.abort();
    dialog.remove();
  }

  const buttons = h("div", { class: "actions" }, cancel, action && confirm);
  const form = h("form", { onsubmit }, h("h2", {}, title), ...body, problem, buttons);
  const dialog = h("dialog", { "aria-label": title, onclose }, form);
  document.body.append(dialog);
  dialog.showModal();
}
