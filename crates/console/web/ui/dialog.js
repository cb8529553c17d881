// A form in a modal dialog. The browser traps the focus, closes it on Escape and gives the focus back.

import { call, isKind, messageOf } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { guardAgainstDoublePress } from "./double-press.js";
import { notify, warn } from "./notices.js";
import { button } from "./parts.js";

/** @import { Child } from "../lib/dom.js" */
/** @typedef {typeof call} Send Like `call`, but closing the dialog aborts the request and every later one. */
/** @typedef {(send: Send) => Promise<string>} Submit Returns a notice. An error keeps the dialog open. */

/**
 * @typedef {object} Form
 * @property {string} title
 * @property {Child[]} body
 * @property {string} [action] The submit button's text. Without one, the form is only for reading.
 * @property {boolean} [destroys] Then the focus starts on Cancel.
 * @property {Submit} [submit]
 */

/** A refusal that the user may overrule, by a button of its own. Submitting again only asks again. */
class Objection extends Error {
  /** @param {string} message @param {string} action @param {Submit} overrule */
  constructor(message, action, overrule) {
    super(message);
    this.action = action;
    this.overrule = overrule;
  }
}

/**
 * Makes a submit that offers a way on after some kinds of refusal.
 * @param {Record<string, string>} actions The text of the button, by the kind of error.
 * @param {(send: Send, overruled: Set<string>) => Promise<string>} write Gets the kinds that the user has overruled.
 * @returns {Submit}
 */
export function overrulable(actions, write, overruled = new Set()) {
  return (send) =>
    write(send, overruled).catch((error) => {
      if (!(error.kind in actions)) throw error;
      const overrule = overrulable(actions, write, new Set([...overruled, error.kind]));
      throw new Objection(error.message, actions[error.kind], overrule);
    });
}

/** @param {Form} form */
export function openForm({ title, body, action, destroys, submit }) {
  const closing = new AbortController();
  /** @type {Send} */
  const send = (method, path, options) => call(method, path, { ...options, signal: closing.signal });
  const problem = h("p", { class: "problem", role: "alert" });
  const overruling = h("div", { class: "actions overruling" });
  const cancel = button(action ? "Cancel" : "Close", () => dialog.close(), { autofocus: destroys });
  const confirm = h("button", { class: destroys ? "danger" : "primary" }, action);
  let isEditedSinceSubmit = false;

  /** @param {Submit} work */
  async function run(work) {
    if (confirm.ariaDisabled === "true") return;
    [confirm.ariaDisabled, problem.textContent, isEditedSinceSubmit] = ["true", "", false];
    overruling.replaceChildren();
    try {
      notify(await work(send));
      dialog.close();
    } catch (error) {
      if (dialog.open) showProblem(error);
      else
        warn(
          isKind(error, "unreachable") ? "Cancelled. What was already sent may have taken effect." : messageOf(error),
        );
    }
    confirm.ariaDisabled = "false";
  }

  /** @param {unknown} error */
  function showProblem(error) {
    const doubt = isKind(error, "unreachable") ? ". The change may have been made all the same." : "";
    problem.textContent = messageOf(error) + doubt;
    // The user can only overrule what the node has said of this very input.
    if (!(error instanceof Objection) || isEditedSinceSubmit) return;
    overruling.append(button(error.action, () => run(error.overrule), { class: "danger" }));
    unsettle();
  }

  /** @param {Event} event */
  function onsubmit(event) {
    event.preventDefault();
    if (submit) run(submit);
  }

  function oninput() {
    isEditedSinceSubmit = true;
    overruling.replaceChildren();
  }

  function onclose() {
    closing.abort();
    dialog.remove();
  }

  const buttons = h("div", { class: "actions" }, cancel, action && confirm);
  const form = h("form", { onsubmit, oninput }, h("h2", {}, title), ...body, problem, overruling, buttons);
  const dialog = h("dialog", { "aria-label": title, onclose }, form);
  const unsettle = guardAgainstDoublePress(form);
  unsettle();
  document.body.append(dialog);
  dialog.showModal();
}
