// Messages in a corner.

import { h } from "../lib/dom.js";
import { button } from "./parts.js";

const SHOWN_MS = 4000;

export const notices = h("div", { class: "notices", role: "status" });

/** A confirmation, which goes by itself. @param {string} text */
export function notify(text) {
  const notice = h("p", {}, text);
  notices.replaceChildren(notice);
  setTimeout(() => notice.remove(), SHOWN_MS);
}

/** What must not be missed stays until it is dismissed, or the next message comes. @param {string} text */
export function warn(text) {
  const dismiss = button("Dismiss", () => notices.replaceChildren());
  notices.replaceChildren(h("p", { class: "warning", role: "alert" }, h("span", {}, text), dismiss));
}
