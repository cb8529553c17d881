// The pieces that pages are made of.

import { h } from "../lib/dom.js";

/** @import { Attributes, Child } from "../lib/dom.js" */
/** @import { Status } from "../lib/types.js" */

const GROUP_COLOURS = 8;

/** @param {string} title @param {string} summary @param {...Child} actions */
export function pageHead(title, summary, ...actions) {
  const words = h("div", {}, h("h1", {}, title), h("p", { class: "muted" }, summary));
  return h("div", { class: "page-head" }, words, h("div", { class: "actions" }, ...actions));
}

/** @param {string} title @param {Child} aside @param {...Child} body */
export function card(title, aside, ...body) {
  const head = h("div", { class: "card-head" }, h("h2", {}, title), aside);
  return h("section", { class: "card", "aria-label": title }, head, ...body);
}

/**
 * @param {[title: string, style?: string][]} columns A style is a class for the column's cells.
 * @param {Child[][]} rows
 */
export function table(columns, rows) {
  const head = h("tr", {}, ...columns.map(([title, style]) => h("th", { scope: "col", class: style }, title)));
  const body = rows.map((cells) => h("tr", {}, ...cells.map((cell, at) => h("td", { class: columns[at][1] }, cell))));
  // It scrolls sideways in a narrow window, also by keyboard.
  return h("div", { class: "table", tabindex: 0 }, h("table", {}, h("thead", {}, head), h("tbody", {}, body)));
}

/** @param {string} text @param {() => unknown} onclick @param {Attributes} [attributes] */
export function button(text, onclick, attributes = {}) {
  return h("button", { type: "button", onclick, ...attributes }, text);
}

/** A row's button. @param {string} verb @param {string} object @param {() => unknown} onclick */
export function rowButton(verb, object, onclick) {
  return button(verb, onclick, { class: "quiet", "aria-label": `${verb} ${object}` });
}

/** A missing step stays in the tab order, so that paging to the end does not lose the focus.
 * @param {string} text @param {(() => unknown) | false} previous @param {(() => unknown) | false} next */
export function pager(text, previous, next) {
  /** @param {string} label @param {(() => unknown) | false} go */
  const step = (label, go) => button(label, go || (() => {}), { "aria-disabled": `${!go}` });
  return h(
    "div",
    { class: "pager" },
    h("span", { class: "muted" }, text),
    step("Previous", previous),
    step("Next", next),
  );
}

/** @param {string} label @param {HTMLElement} control @param {string} [hint] */
export function field(label, control, hint) {
  const labelled = h("label", {}, h("span", {}, label), control);
  return h("div", { class: "field" }, labelled, hint && h("small", { class: "muted" }, hint));
}

/** For keys and names, which a browser must not correct. @param {Attributes} [attributes] */
export function textInput(attributes = {}) {
  return h("input", { class: "mono", autocomplete: "off", autocapitalize: "off", spellcheck: "false", ...attributes });
}

/** @param {string} tone @param {string} text */
export function pill(tone, text) {
  return h("span", { class: `pill ${tone}` }, text);
}

/** The class that sets a group's colour. @param {number} id */
export function colourOf(id) {
  return `colour-${(id - 1) % GROUP_COLOURS}`;
}

/** @param {number} id */
export function groupName(id) {
  return id === 0
    ? h("span", { class: "swatch" }, "Control")
    : h("span", { class: `swatch ${colourOf(id)}` }, `Group ${id}`);
}

/** What every page says before `init`, and the changes under way after it. @param {Status} status */
export function work({ cluster, waits_for, work }) {
  if (cluster === null) {
    const founding = ["Start the others, then run ", h("code", {}, "ringleader init")];
    const advice = waits_for === null ? founding : ["It waits for ", waits_for];
    return h("p", { class: "card note" }, ["This node is in no cluster yet. ", ...advice, "."]);
  }
  const items = work.map(({ description, percent }) => {
    const bar = h("progress", { max: 100, value: percent ?? undefined, "aria-label": description });
    return h("div", { class: "work" }, h("span", {}, description), bar, h("b", {}, percent !== null && `${percent}%`));
  });
  return h("section", { class: "card note", "aria-label": "Under way", hidden: items.length === 0 }, items);
}
