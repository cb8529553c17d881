// Fills one page of the list, which for a rare pattern takes many requests.

import { call, isKind } from "../lib/api.js";
import { fromEscaped } from "../lib/bytes.js";

/** @import { Entry, KeyPage } from "../lib/types.js" */

const PAGE_KEYS = 100;
const natural = new Intl.Collator("en", { numeric: true });

/** Text without a wildcard is looked for anywhere in a name. @param {string} text */
export function patternOf(text) {
  if (/[*?[]/.test(text)) return fromEscaped(text);
  const quoted = [...fromEscaped(text)].flatMap((byte) => [0x5c, byte]);
  return Uint8Array.from([0x2a, ...quoted, 0x2a]);
}

/**
 * Yields the page as it grows.
 * @param {{ db: number, text: string, cursor: number }} place
 * @param {AbortSignal} signal
 * @returns {AsyncGenerator<KeyPage>}
 */
export async function* fillPage({ db, text, cursor }, signal) {
  // A scan of millions of keys may take long to reach the very key that was typed.
  const exact = text ? await findExactly(db, text, signal) : undefined;
  const first = exact && cursor === 0 ? [exact] : [];
  const match = text ? patternOf(text) : undefined;
  /** @type {Entry[]} */
  const found = [];
  /** @type {number | null} */
  let next = cursor;
  do {
    /** @type {KeyPage} */
    const page = await call("GET", "keys", {
      query: { db, match, cursor: next, count: PAGE_KEYS - found.length },
      signal,
    });
    found.push(...page.keys.filter((entry) => entry.key_base64 !== exact?.key_base64));
    found.sort((a, b) => natural.compare(a.key, b.key));
    yield { ...page, keys: [...first, ...found] };
    next = page.cursor;
  } while (next !== null && found.length < (text ? PAGE_KEYS : 1));
}

/** @param {number} db @param {string} text @param {AbortSignal} signal @returns {Promise<Entry | undefined>} */
async function findExactly(db, text, signal) {
  try {
    const entry = await call("GET", "describe", { query: { db, key: fromEscaped(text) }, signal });
    // Without a type the user may not read it, and it need not exist.
    return entry.type === null ? undefined : entry;
  } catch (error) {
    if (isKind(error, "not_found")) return undefined;
    throw error;
  }
}
