// Calls the node's HTTP API.

import { percentEncode } from "./bytes.js";

/** @import { Bytes } from "./types.js" */
/** @typedef {{ query?: Query, json?: object, bytes?: Bytes, signal?: AbortSignal }} Options */
/** @typedef {Record<string, string | number | boolean | Bytes | undefined>} Query */

export class ApiError extends Error {
  /** @param {string} kind The API's, or "unreachable". @param {string} message */
  constructor(kind, message) {
    super(message);
    this.kind = kind;
  }
}

/** @param {unknown} error @param {string} kind */
export function isKind(error, kind) {
  return error instanceof ApiError && error.kind === kind;
}

/** @param {unknown} error */
export function messageOf(error) {
  const text = error instanceof Error ? error.message : `${error}`;
  return text.charAt(0).toUpperCase() + text.slice(1);
}

/** @param {string} path @param {Query} [query] */
export function urlOf(path, query = {}) {
  const pairs = Object.entries(query).flatMap(([name, value]) => {
    if (value === undefined) return [];
    return `${name}=${value instanceof Uint8Array ? percentEncode(value) : encodeURIComponent(value)}`;
  });
  return `/api/v1/${path}${pairs.length > 0 ? "?" : ""}${pairs.join("&")}`;
}

/** A key goes into the query, because a browser would rewrite one like `..` in a path. */
export const KEY_PATH = "keys/-";

/**
 * @param {string} method
 * @param {string} path
 * @param {Options} [options]
 * @returns {Promise<any>} The answer's JSON, if it has any.
 */
export async function call(method, path, { query, json, bytes, signal } = {}) {
  const headers = { "Content-Type": json ? "application/json" : "application/octet-stream" };
  const body = json ? JSON.stringify(json) : bytes;
  const response = await fetch(urlOf(path, query), { method, headers, body, signal, cache: "no-store" }).catch(() => {
    throw new ApiError("unreachable", "the node does not answer");
  });
  const isJson = response.headers.get("Content-Type")?.startsWith("application/json");
  const answer = isJson ? await response.json() : undefined;
  if (response.ok) return answer;
  throw new ApiError(answer?.kind ?? "unavailable", answer?.error ?? `the node answered with ${response.status}`);
}
