// The keys: search, page, and the ways to change them.

import { addressed, putInAddress } from "../lib/address.js";
import { fromBase64, fromEscaped, toEscaped, toPreview } from "../lib/bytes.js";
import { h, render } from "../lib/dom.js";
import { count, duration, percent, plural, size, UNKNOWN } from "../lib/format.js";
import { totalKeys } from "../lib/health.js";
import { warn } from "../ui/notices.js";
import { button, field, pageHead, rowButton, table, textInput } from "../ui/parts.js";
import { collectionView } from "./collection.js";
import { addKey, deleteKey, openKey } from "./editor.js";
import { counted, KINDS } from "./kinds.js";
import { paging, TYPING_MS } from "./paging.js";
import { addRange } from "./range.js";
import { fillPage } from "./search.js";

/** @import { Bytes, Entry, KeyPage, Page } from "../lib/types.js" */
/** @typedef {{ db: number, onChange: () => void }} Scope */

const DATABASES = 16;

/** @returns {Page} */
export function dataPage() {
  const pages = paging(fill, show);
  /** The key that is shown in place of the list. @type {ReturnType<typeof collectionView> | undefined} */
  let opened;

  const databases = Array.from({ length: DATABASES }, (_, db) => h("option", {}, db));
  const database = h("select", { onchange: () => find(0) }, databases);
  database.selectedIndex = addressedDatabase();
  const search = textInput({
    type: "search",
    placeholder: "Part of a key, or a pattern like user:*",
    value: addressed("search"),
    oninput: () => find(TYPING_MS),
  });
  const [total, list] = [h("span", { class: "muted wide-only" }), h("div")];
  const scope = () => ({ db: database.selectedIndex, onChange: pages.load });

  /** @param {number | undefined} cursor @param {AbortSignal} signal @returns {AsyncGenerator<KeyPage>} */
  function fill(cursor, signal) {
    return fillPage({ db: database.selectedIndex, text: search.value, cursor: cursor ?? 0 }, signal);
  }

  /** @param {number} delayMs */
  function find(delayMs) {
    const db = database.selectedIndex > 0 ? database.value : undefined;
    putInAddress({ db, search: search.value || undefined, key: undefined });
    pages.restart(delayMs);
  }

  function show() {
    const { keys = [], progress = 0 } = pages.state.page ?? {};
    const nothing = search.value ? "No key matches." : "There are no keys here. Add one, or a whole range.";
    render(
      list,
      pages.controls(search.value ? `Searching… ${percent(progress)}` : "Loading…", plural(keys.length, "key")),
      keyTable(keys, scope(), open),
      pages.ifEmpty(keys.length, nothing),
    );
  }

  /** @param {Bytes} key */
  function open(key) {
    const asked = scope();
    // The answer may come after the user has gone elsewhere.
    const isWanted = () => element.isConnected && asked.db === database.selectedIndex;
    openKey(key, asked, isWanted, (type) => enter(key, type));
  }

  /** @param {Bytes} key @param {string} type */
  function enter(key, type) {
    stop();
    putInAddress({ key: toEscaped(key) });
    const [origin, top] = [document.activeElement, scrollY];
    opened = collectionView({ db: database.selectedIndex, key, type }, () => {
      stop();
      putInAddress({ key: undefined });
      element.replaceChildren(overview);
      if (origin instanceof HTMLElement) origin.focus();
      scrollTo({ top });
      pages.load();
    });
    element.replaceChildren(opened.element);
    opened.firstFocus.focus();
  }

  function stop() {
    pages.stop();
    opened?.close();
  }

  const head = pageHead(
    "Data",
    "Pages follow the ring, so neighbours by name can be pages apart.",
    button("Add range", () => addRange(scope())),
    button("Add key", () => addKey(scope()), { class: "primary" }),
  );
  const tools = h("div", { class: "toolbar" }, field("Database", database), field("Search", search), total);
  const overview = h(
    "div",
    { class: "page" },
    head,
    h("section", { class: "card keys", "aria-label": "Keys" }, tools, list),
  );
  const element = h("div", {}, overview);
  const addressedKey = addressed("key");
  find(0);
  if (addressedKey !== undefined) open(fromEscaped(addressedKey));
  return {
    element,
    update: (status) => render(total, `Keys in all databases: ${count(totalKeys(status))}`),
    close: stop,
  };
}

function addressedDatabase() {
  const db = Number(addressed("db") ?? 0);
  if (Number.isInteger(db) && db >= 0 && db < DATABASES) return db;
  warn(`There is no database ${addressed("db")}. This is database 0.`);
  return 0;
}

/** @param {Entry[]} entries @param {Scope} scope @param {(key: Bytes) => void} open */
function keyTable(entries, scope, open) {
  const rows = entries.map((entry) => {
    const key = fromBase64(entry.key_base64);
    const isWhole = key.length === entry.key_bytes;
    const name = toEscaped(key);
    const shown = name === "" ? h("i", {}, "empty key") : name;
    return [
      isWhole
        ? h("button", { type: "button", class: "link", title: name, onclick: () => open(key) }, shown)
        : h("span", { title: `A key of ${size(entry.key_bytes)} is too long to open here` }, shown),
      preview(entry),
      entry.type ?? UNKNOWN,
      entry.value_bytes === null ? UNKNOWN : size(entry.value_bytes),
      entry.ttl_ms === null
        ? h("span", { class: "muted" }, entry.type ? "never" : UNKNOWN)
        : `in ${duration(entry.ttl_ms)}`,
      isWhole && rowButton("Delete", `key ${name}`, () => deleteKey(key, entry.type, scope)),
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
function preview({ type, length, preview_base64, value_bytes }) {
  if (type !== null && length !== null) return h("i", { class: "muted" }, counted(length, KINDS[type]));
  if (preview_base64 === null) return h("i", { class: "muted" }, type === null ? "no access" : "no preview");
  return toPreview(fromBase64(preview_base64), value_bytes ?? 0);
}
