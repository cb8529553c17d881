// Brief confirmations in a corner.

import { h } from "../lib/dom.js";

const SHOWN_MS = 4000;

export const notices = h("div", { class: "notices", role: "status" });

/** @param {string} text */
export function notify(text) {
  const notice = h("p", {}, text);
  notices.replaceChildren(notice);
  setTimeout(() => notice.remove(), SHOWN_MS);
}
