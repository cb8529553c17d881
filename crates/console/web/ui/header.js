// The bar above every page.

import { linkTo } from "../lib/address.js";
import { messageOf } from "../lib/api.js";
import { h, svg } from "../lib/dom.js";
import { health } from "../lib/health.js";
import { signOut } from "../lib/logins.js";
import { warn } from "./notices.js";
import { button, pill } from "./parts.js";
import { toggleTheme } from "./theme.js";

/** @import { Status, View } from "../lib/types.js" */

/** @param {string[]} pages @param {string} current @param {View} view */
export function header(pages, current, { link, status, user }) {
  const brand = h("span", { class: "brand" }, h("img", { src: "/console/icon.svg", alt: "" }), "Ringleader");
  const links = pages.map((name) =>
    h("a", { href: linkTo(name.toLowerCase()), "aria-current": name === current && "page" }, name),
  );
  const state = link === "live" && status ? health(status) : link === "lost" && { tone: "bad", text: "Not connected" };
  const tools = h(
    "div",
    { class: "tools" },
    h(
      "span",
      { role: "status", title: status?.warnings.join("\n") || undefined },
      state && pill(state.tone, state.text),
    ),
    h("span", { class: "muted wide-only" }, link === "live" && `via ${status?.node}`),
    themeButton(),
    link !== "locked" && user && status && signOutButton(user, status),
  );
  return h("div", {}, brand, h("nav", { "aria-label": "Pages" }, links), tools);
}

function themeButton() {
  const halfMoon = svg(
    "svg",
    { viewBox: "0 0 16 16", width: 16, height: 16, "aria-hidden": "true" },
    svg("circle", { cx: 8, cy: 8, r: 6.5, fill: "none", stroke: "currentColor", "stroke-width": 1.5 }),
    svg("path", { d: "M8 1.5a6.5 6.5 0 0 1 0 13z", fill: "currentColor" }),
  );
  const label = "Switch between light and dark";
  return h(
    "button",
    { type: "button", class: "quiet", "aria-label": label, title: label, onclick: toggleTheme },
    halfMoon,
  );
}

/** @param {string} user @param {Status} status */
function signOutButton(user, status) {
  const onclick = () => signOut(status).catch((error) => warn(`${messageOf(error)}. You are still signed in.`));
  return button("Sign out", onclick, { class: "quiet", title: `Signed in as ${user}` });
}
