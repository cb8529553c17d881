// The bar above every page.

import { call } from "../lib/api.js";
import { h, svg } from "../lib/dom.js";
import { health } from "../lib/health.js";
import { button, pill } from "./parts.js";
import { toggleTheme } from "./theme.js";

/** @import { View } from "../lib/types.js" */

/** @param {string[]} pages @param {string} current @param {View} view @param {string} [user] */
export function header(pages, current, { link, status }, user) {
  const brand = h("span", { class: "brand" }, h("img", { src: "/console/icon.svg", alt: "" }), "Ringleader");
  const links = pages.map((name) =>
    h("a", { href: `#${name.toLowerCase()}`, "aria-current": name === current && "page" }, name),
  );
  const state = link === "live" && status ? health(status) : link === "lost" && { tone: "bad", text: "Not connected" };
  const tools = h(
    "div",
    { class: "tools" },
    h("span", { role: "status" }, state && pill(state.tone, state.text)),
    h("span", { class: "muted wide-only" }, link === "live" && `via ${status?.node}`),
    themeButton(),
    link === "live" && user && button("Sign out", signOut, { class: "quiet", title: `Signed in as ${user}` }),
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

async function signOut() {
  await call("POST", "logout");
  location.reload();
}
