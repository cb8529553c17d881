// One key that has elements: a hash, list, set, sorted set or stream.

import { call, isKind } from "../lib/api.js";
import { toEscaped } from "../lib/bytes.js";
import { h, render } from "../lib/dom.js";
import { count, duration } from "../lib/format.js";
import { button, card, field, pageHead, rowButton, table, textInput } from "../ui/parts.js";
import { deleteKey, editExpiry } from "./editor.js";
import { deleteElement, editElement } from "./element-editor.js";
import { counted, KINDS, preview } from "./kinds.js";
import { paging, TYPING_MS } from "./paging.js";
import { patternOf } from "./search.js";

/** @import { Bytes, ConsumerGroup, Element, ElementPage } from "../lib/types.js" */
/** @import { Place } from "./element-editor.js" */

/** @param {{ db: number, key: Bytes, type: string }} target @param {() => void} leave */
export function collectionView({ db, key, type }, leave) {
  const kind = KINDS[type];
  const pages = paging(fill, show);
  const place = { db, key, type, onChange: pages.load };
  const search = textInput({
    type: "search",
    placeholder: kind.startAt ? undefined : `Part of a ${kind.nouns[0]}, or a pattern`,
    oninput: () => pages.restart(TYPING_MS),
  });
  const [head, list, groups] = [h("div", { class: "key-head" }), h("div"), h("div")];

  /** @param {string | undefined} cursor @param {AbortSignal} signal @returns {AsyncGenerator<ElementPage>} */
  async function* fill(cursor, signal) {
    const match = !kind.startAt && search.value ? patternOf(search.value) : undefined;
    const query = { db, key, match, cursor: cursor ?? ((kind.startAt && search.value.trim()) || undefined) };
    try {
      // A rare pattern takes many requests.
      for (;;) {
        /** @type {ElementPage} */
        const page = await call("GET", "elements", { query, signal });
        if (page.type !== type) throw new Error(`This key holds a ${page.type} by now. Open it again.`);
        if (type === "stream") page.groups = await call("GET", "consumer-groups", { query: { db, key }, signal });
        yield page;
        if (page.cursor === null || page.elements.length > 0) return;
        query.cursor = page.cursor;
      }
    } catch (error) {
      if (!isKind(error, "not_found")) throw error;
      yield { type, length: 0, ttl_ms: null, elements: [], cursor: null, isGone: true };
    }
  }

  function show() {
    const { page } = pages.state;
    const { elements = [], ttl_ms = null, isGone = false } = page ?? {};
    const expiry = ttl_ms === null ? "Never expires" : `Expires in ${duration(ttl_ms)}`;
    const facts = page && !isGone ? [counted(page.length, kind), expiry] : [];
    const actions = [
      button("Expiry", () => editExpiry(key, type, ttl_ms, place)),
      button("Delete key", () => deleteKey(key, type, { db, onChange: leave })),
      button(`Add ${kind.nouns[0]}`, () => editElement(place), { class: "primary" }),
    ];
    render(
      head,
      pageHead(
        toEscaped(key) || "The empty key",
        [`${kind.title} in database ${db}`, ...facts].join(" · "),
        !isGone && actions,
      ),
    );
    render(
      list,
      pages.controls(search.value && !kind.startAt ? "Searching…" : "Loading…", counted(elements.length, kind)),
      elementTable(elements, place),
      pages.ifEmpty(
        elements.length,
        isGone ? "This key does not exist any more." : `There is no ${kind.nouns[0]} here.`,
      ),
    );
    render(groups, page?.groups?.length ? groupCard(page.groups) : null);
  }

  const back = button("← All keys", leave, { class: "link back" });
  const tools = h(
    "div",
    { class: "toolbar" },
    field(kind.startAt ? `Start at ${kind.startAt}` : "Search", search),
    h("span", { class: "muted wide-only" }, kind.order),
  );
  const elements = h("section", { class: "card keys elements", "aria-label": "Elements" }, tools, list);
  pages.restart(0);
  return { element: h("div", { class: "page" }, back, head, groups, elements), firstFocus: back, close: pages.stop };
}

/** @param {Element[]} elements @param {Place} place */
function elementTable(elements, place) {
  const { columns, nouns } = KINDS[place.type];
  const rows = elements.map((element) => {
    const [name, ...rest] = columns.map(([, , text]) => text(element));
    const open = () => editElement(place, element);
    return [
      h("button", { type: "button", class: "link", title: name, onclick: open }, name || h("i", {}, "empty")),
      ...rest,
      rowButton("Delete", `${nouns[0]} ${name}`, () => deleteElement(place, element)),
    ];
  });
  /** @type {[string, string][]} */
  const heads = columns.map(([title, style]) => [title, style]);
  return table([...heads, ["Actions", "end"]], rows);
}

/** @param {ConsumerGroup[]} groups */
function groupCard(groups) {
  const rows = groups.map(({ name, last_delivered_id, consumers, pending, lag }) => [
    preview(name),
    last_delivered_id,
    ...[consumers, pending, lag].map(count),
  ]);
  /** @type {[string, string?][]} */
  const columns = [["Group"], ["Last delivered"], ["Consumers", "number"], ["Pending", "number"], ["Lag", "number"]];
  return card("Consumer groups", null, table(columns, rows));
}
