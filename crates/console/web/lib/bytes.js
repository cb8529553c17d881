// Keys and values are bytes. These show them without hiding or losing any, and read them back.

/** @import { Bytes } from "./types.js" */

const PREVIEW_BYTES = 128;
const encoder = new TextEncoder();
/** Controls, direction overrides and other characters that can't be seen. */
const INVISIBLE = /[\p{C}\p{Zl}\p{Zp}]/u;
/** A text area would drop these, or turn CR into LF. */
const UNEDITABLE = /[^\P{Cc}\n\t]/u;

/** @param {string} text @returns {Bytes} */
export function utf8(text) {
  return encoder.encode(text);
}

/** @param {string} text @returns {Bytes} */
export function fromBase64(text) {
  return Uint8Array.from(atob(text), (character) => character.charCodeAt(0));
}

/** @param {Bytes} bytes */
export function toBase64(bytes) {
  return btoa(Array.from(bytes, (byte) => String.fromCharCode(byte)).join(""));
}

/** @param {number} byte */
function hexOf(byte) {
  return byte.toString(16).padStart(2, "0");
}

/** @param {Bytes} bytes */
export function percentEncode(bytes) {
  return Array.from(bytes, (byte) => `%${hexOf(byte)}`).join("");
}

/** @param {Bytes} bytes @param {boolean} [isCut] Whether the last character may be incomplete. */
function decode(bytes, isCut = false) {
  try {
    return new TextDecoder("utf-8", { fatal: true, ignoreBOM: true }).decode(bytes, { stream: isCut });
  } catch {
    return undefined;
  }
}

/** The bytes as text, if a text area gives them back unchanged. @param {Bytes} bytes @param {boolean} [isCut] */
export function asPlainText(bytes, isCut) {
  const text = decode(bytes, isCut);
  return text === undefined || UNEDITABLE.test(text) ? undefined : text;
}

/** One line of text, with `\xNN` for a byte that would not show and `\\` for a backslash. @param {Bytes} bytes */
export function toEscaped(bytes) {
  let text = "";
  for (let at = 0; at < bytes.length; ) {
    const lead = bytes[at];
    const length = lead < 0xc0 ? 1 : Math.clz32(~lead << 24);
    const character = lead < 0x80 ? String.fromCharCode(lead) : decode(bytes.subarray(at, at + length));
    const shows = character !== undefined && !INVISIBLE.test(character);
    text += shows ? character.replace("\\", "\\\\") : `\\x${hexOf(lead)}`;
    at += shows ? length : 1;
  }
  return text;
}

/** The start of something, for a table. @param {Bytes} start @param {number} length The whole length. */
export function toPreview(start, length) {
  const shown = start.subarray(0, PREVIEW_BYTES);
  return toEscaped(shown) + (shown.length < length ? "…" : "");
}

/** Reverses `toEscaped`. Any other backslash stands for itself. @param {string} text @returns {Bytes} */
export function fromEscaped(text) {
  const parts = text.split(/(\\\\|\\x[0-9a-fA-F]{2})/).flatMap((part, index) => {
    if (index % 2 === 0) return [...utf8(part)];
    return part === "\\\\" ? 0x5c : Number.parseInt(part.slice(2), 16);
  });
  return Uint8Array.from(parts);
}

/** @param {Bytes} bytes */
export function toHex(bytes) {
  return Array.from(bytes, (byte, at) => hexOf(byte) + (at % 16 === 15 ? "\n" : " "))
    .join("")
    .trimEnd();
}

/** @param {string} text @returns {Bytes} */
export function fromHex(text) {
  const digits = text.replace(/\s/g, "");
  if (digits.length % 2 === 1 || /[^0-9a-f]/i.test(digits)) throw new Error("Hex needs pairs of 0-9 and a-f.");
  return Uint8Array.from(digits.match(/../g) ?? [], (pair) => Number.parseInt(pair, 16));
}
