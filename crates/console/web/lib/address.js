// The view is in the address, as in `#data?db=3&search=user`, so that it outlasts a reload and a move to another node.

/** @typedef {"db" | "search" | "key"} Part */

function split() {
  const [, page = "", query = ""] = /^#([^?]*)\??(.*)/.exec(location.hash) ?? [];
  return { page, parts: new URLSearchParams(query) };
}

/** @param {string} page @param {URLSearchParams} parts */
function join(page, parts) {
  return parts.size > 0 ? `#${page}?${parts}` : `#${page}`;
}

export function addressedPage() {
  return split().page;
}

/** @param {Part} name */
export function addressed(name) {
  return split().parts.get(name) ?? undefined;
}

/** Adds no step to the history, and fires `addresschange`. @param {Partial<Record<Part, string>>} changes A part without a value goes. */
export function putInAddress(changes) {
  const { page, parts } = split();
  for (const [name, value] of Object.entries(changes)) {
    if (value === undefined) parts.delete(name);
    else parts.set(name, value);
  }
  history.replaceState(null, "", join(page, parts));
  dispatchEvent(new Event("addresschange"));
}

/** The chosen database goes along to every page, so that it is still chosen on the way back. @param {string} page */
export function linkTo(page) {
  const db = addressed("db");
  return join(page, new URLSearchParams(db ? { db } : {}));
}
