// What differs between the types that have elements: their words, their columns and their forms.

import { fromBase64, fromEscaped, toBase64, toEscaped, toPreview, utf8 } from "../lib/bytes.js";
import { h } from "../lib/dom.js";
import { count, size } from "../lib/format.js";
import { button, field, textInput } from "../ui/parts.js";
import { valueField } from "./value-field.js";

/** @import { Child } from "../lib/dom.js" */
/** @import { Data, Element } from "../lib/types.js" */

/**
 * @typedef {object} Kind
 * @property {string} title
 * @property {[one: string, many: string]} nouns
 * @property {string} order How the pages are ordered.
 * @property {string} [startAt] What names a place, if the type can't be searched.
 * @property {[title: string, style: string, text: (element: Element) => string][]} columns The first names it.
 * @property {(old?: Element) => { body: Child[], read: () => Omit<Element, "type"> }} form
 * @property {"value" | "score"} [content] What an element has besides its name.
 * @property {boolean} [isFixed] Whether an element can only be added and deleted.
 */

const SHOWN_FIELDS = 20;

/** @type {Record<string, Kind>} */
export const KINDS = {
  hash: {
    title: "Hash",
    nouns: ["field", "fields"],
    order: "Fields come in no useful order.",
    content: "value",
    columns: [
      ["Field", "bytes", ({ field }) => preview(field)],
      ["Value", "bytes", ({ value }) => preview(value)],
    ],
    form(old) {
      const [name, value] = [linePart("Field", old?.field), areaPart("Value", old?.value)];
      return { body: [name.element, value.element], read: () => ({ field: name.read(), value: value.read() }) };
    },
  },
  list: {
    title: "List",
    nouns: ["element", "elements"],
    order: "The head comes first.",
    startAt: "index",
    columns: [
      ["Index", "", ({ index }) => `${index}`],
      ["Value", "bytes", ({ value }) => preview(value)],
    ],
    form(old) {
      const [value, end] = [
        areaPart("Value", old?.value),
        h("select", {}, h("option", {}, "Tail"), h("option", {}, "Head")),
      ];
      return {
        body: [value.element, !old && field("Add at", end)],
        read: () => ({ index: old?.index ?? (end.value === "Head" ? 0 : undefined), value: value.read() }),
      };
    },
  },
  set: {
    title: "Set",
    nouns: ["member", "members"],
    order: "Members come in no useful order.",
    columns: [["Member", "bytes whole", ({ member }) => preview(member)]],
    form(old) {
      const member = areaPart("Member", old?.member);
      return { body: [member.element], read: () => ({ member: member.read() }) };
    },
  },
  zset: {
    title: "Sorted set",
    nouns: ["member", "members"],
    order: "The lowest score comes first, except in a search.",
    content: "score",
    columns: [
      ["Member", "bytes whole", ({ member }) => preview(member)],
      ["Score", "number medium", ({ score }) => `${score}`],
    ],
    form(old) {
      const [member, score] = [
        areaPart("Member", old?.member),
        textInput({ required: true, value: old?.score ?? "0" }),
      ];
      return {
        body: [member.element, field("Score", score, "A number, inf or -inf")],
        read: () => ({ member: member.read(), score: score.value.trim() }),
      };
    },
  },
  stream: {
    title: "Stream",
    nouns: ["entry", "entries"],
    order: "The newest comes first.",
    startAt: "id",
    isFixed: true,
    columns: [
      ["Id", "bytes medium", ({ id }) => `${id}`],
      ["Fields", "bytes", ({ fields = [] }) => fields.slice(0, SHOWN_FIELDS).map(previewPair).join("  ")],
    ],
    form: entryForm,
  },
};

/** Such as "3 entries". @param {number} length @param {Kind} kind */
export function counted(length, { nouns }) {
  return `${count(length)} ${nouns[length === 1 ? 0 : 1]}`;
}

/** @param {Data} data */
function open(data) {
  const start = typeof data === "string" ? utf8(data) : fromBase64(data.base64);
  const length = (typeof data !== "string" && data.bytes) || start.length;
  const note =
    length > start.length ? `${size(length)}, of which the first ${size(start.length)} are shown, read-only` : "";
  return { start, length, note };
}

/** @param {Data} [data] */
export function preview(data = "") {
  const { start, length } = open(data);
  return toPreview(start, length);
}

/** @param {{ field: Data, value: Data }} pair */
function previewPair({ field, value }) {
  return `${preview(field)}=${preview(value)}`;
}

/** One line, with escapes. What the user leaves alone is read back as it came. @param {string} label @param {Data} [data] */
function linePart(label, data = "", isFixed = false) {
  const { start, note } = open(data);
  const input = textInput({ value: toEscaped(start), readonly: isFixed || note !== "" });
  const read = () => (input.value === input.defaultValue ? data : { base64: toBase64(fromEscaped(input.value)) });
  return { element: field(label, input, note), input, read };
}

/** The same, as text or hex. @param {string} label @param {Data} [data] */
function areaPart(label, data = "") {
  const { start, note } = open(data);
  const value = valueField(start, note !== "", label);
  value.area.rows = 6;
  const read = () => (value.isEdited() ? { base64: toBase64(value.read()) } : data);
  return { element: [value.element, note !== "" && h("small", { class: "muted" }, note)], read };
}

/** @param {Element} [old] */
function entryForm(old) {
  const id = textInput({ placeholder: "The next", value: old?.id, readonly: Boolean(old) });
  /** @type {ReturnType<typeof linePart>[][]} */
  const pairs = [];
  const list = h("div", { class: "pair" });

  /** @param {{ field?: Data, value?: Data }} pair */
  function addPair({ field, value }) {
    const number = pairs.length + 1;
    const parts = [linePart(`Field ${number}`, field, Boolean(old)), linePart(`Value ${number}`, value, Boolean(old))];
    pairs.push(parts);
    list.append(...parts.map(({ element }) => element));
    return parts[0].input;
  }

  for (const pair of old?.fields ?? [{}]) addPair(pair);
  const isUsed = (/** @type {{ field: Data, value: Data }} */ pair) => pair.field !== "" || pair.value !== "";
  return {
    body: [field("Id", id), list, !old && button("One more field", () => addPair({}).focus())],
    read: () => ({
      id: id.value.trim() || undefined,
      fields: pairs.map(([name, value]) => ({ field: name.read(), value: value.read() })).filter(isUsed),
    }),
  };
}
