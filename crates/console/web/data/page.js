// The keys: search, page, and the ways to change them.

import { messageOf } from "../lib/api.js";
import { fromBase64, toEscaped } from "../lib/bytes.js";
import { h, render } from "../lib/dom.js";
import { count, duration, percent, plural, size, UNKNOWN } from "../lib/format.js";
import { totalKeys } from "../lib/health.js";
import { button, field, pageHead, pager, rowButton, table, textInput } from "../ui/parts.js";
import { addKey, deleteKey, editKey } from "./editor.js";
import { addRange } from "./range.js";
import { fillPage } from "./search.js";

/** @import { Entry, KeyPage, Page } from "../lib/types.js" */
/** @typedef {{ db: number, onChange: () => void }} Scope */

const DATABASES = 16;
const TYPING_MS = 200;
const REFRESH_MS = 2000;
/** A page that took longer is not loaded again until the user asks. */
const CHEAP_MS = 500;
const PREVIEW_BYTES = 128;

/** @returns {Page} */
export function dataPage() {
  /** Where each page up to the shown one starts. */
  let cursors = [0];
  /** @type {KeyPage | undefined} */
  let page;
  let [isLoading, failure, timer] = [false, "", 0];
  let loading = new AbortController();

  const databases = Array.from({ length: DATABASES }, (_, db) => h("option", {}, db));
  const database = h("select", { onchange: () => restart(0) }, databases);
  const search = textInput({
    type: "search",
    placeholder: "Part of a key, or a pattern like user:*",
    oninput: () => restart(TYPING_MS),
  });
  const [total, list] = [h("span", { class: "muted wide-only" }), h("div")];
  const scope = () => ({ db: database.selectedIndex, onChange: load });

  function stop() {
    loading.abort();
    clearTimeout(timer);
  }

  /** @param {number} delayMs */
  function restart(delayMs) {
    stop();
    [cursors, page, isLoading] = [[0], undefined, true];
    timer = setTimeout(load, delayMs);
    show();
  }

  /** @param {number[]} next */
  function turnTo(next) {
    [cursors, isLoading] = [next, true];
    show();
    load();
  }

  async function load() {
    stop();
    loading = new AbortController();
    const [{ signal }, startMs] = [loading, performance.now()];
    const place = { db: database.selectedIndex, text: search.value, cursor: cursors[cursors.length - 1] };
    try {
      for await (const grown of fillPage(place, signal)) {
        if (signal.aborted) return;
        [page, isLoading] = [grown, true];
        // A quick search shows only its end, so that a refresh does not flicker.
        if (performance.now() - startMs > CHEAP_MS / 2) show();
      }
      failure = "";
    } catch (error) {
      if (signal.aborted) return;
      failure = messageOf(error);
    }
    isLoading = false;
    show();
    if (failure || performance.now() - startMs < CHEAP_MS) timer = setTimeout(refresh, REFRESH_MS);
  }

  function refresh() {
    if (document.hidden) timer = setTimeout(refresh, REFRESH_MS);
    else load();
  }

  function show() {
    const { keys = [], cursor = null, progress = 0 } = page ?? {};
    const summary = isLoading
      ? search.value
        ? `Searching… ${percent(progress)}`
        : "Loading…"
      : `Page ${cursors.length} · ${plural(keys.length, "key")}`;
    const nothing = search.value ? "No key matches." : "There are no keys here. Add one, or a whole range.";
    render(
      list,
      h("p", { class: "problem", role: "alert" }, failure),
      pager(
        summary,
        cursors.length > 1 && (() => turnTo(cursors.slice(0, -1))),
        !isLoading && cursor !== null && (() => turnTo([...cursors, cursor])),
      ),
      keyTable(keys, scope()),
      h("p", { class: "empty", hidden: isLoading || keys.length > 0 || failure !== "" }, nothing),
    );
  }

  const head = pageHead(
    "Data",
    "Pages follow the ring, so neighbours by name can be pages apart.",
    button("Add range", () => addRange(scope())),
    button("Add key", () => addKey(scope()), { class: "primary" }),
  );
  const tools = h("div", { class: "toolbar" }, field("Database", database), field("Search", search), total);
  restart(0);
  return {
    element: h("div", { class: "page" }, head, h("section", { class: "card keys", "aria-label": "Keys" }, tools, list)),
    update: (status) => render(total, `Keys in all databases: ${count(totalKeys(status))}`),
    close: stop,
  };
}

/** @param {Entry[]} entries @param {Scope} scope */
function keyTable(entries, scope) {
  const rows = entries.map((entry) => {
    const key = fromBase64(entry.key_base64);
    const isWhole = key.length === entry.key_bytes;
    const name = toEscaped(key);
    const shown = name === "" ? h("i", {}, "empty key") : name;
    return [
      isWhole
        ? h("button", { type: "button", class: "link", title: name, onclick: () => editKey(key, scope) }, shown)
        : h("span", { title: `A key of ${size(entry.key_bytes)} is too long to open here` }, shown),
      preview(entry),
      entry.type ?? UNKNOWN,
      entry.value_bytes === null ? UNKNOWN : size(entry.value_bytes),
      entry.ttl_ms === null
        ? h("span", { class: "muted" }, entry.type ? "never" : UNKNOWN)
        : `in ${duration(entry.ttl_ms)}`,
      isWhole && rowButton("Delete", `key ${name}`, () => deleteKey(key, scope)),
    ];
  });
  return table(
    [
      ["Key", "bytes"],
      ["Value", "bytes"],
      ["Type", "wide-only"],
      ["Size", "number wide-only"],
      ["Expires", "number wide-only"],
      ["Actions", "end"],
    ],
    rows,
  );
}

/** @param {Entry} entry */
function preview({ type, preview_base64, value_bytes }) {
  if (preview_base64 === null) return h("i", { class: "muted" }, type === null ? "no access" : "no preview");
  const start = fromBase64(preview_base64).subarray(0, PREVIEW_BYTES);
  return toEscaped(start) + (start.length < (value_bytes ?? 0) ? "…" : "");
}
