// Ends logins. Each node holds its own, and may be out of reach when it has to end.

import { call } from "./api.js";

/** @import { NodeStatus, Status } from "./types.js" */

const PATIENCE_MS = 3000;
/** As long as a login can last. */
const ABANDONED_SECONDS = 12 * 60 * 60;

/** The node ends this browser's login at the next request that it gets from here. @param {NodeStatus} node */
function abandon({ id }) {
  // biome-ignore lint/suspicious/noDocumentCookie: The Cookie Store API needs HTTPS.
  document.cookie = `ringleader-${id}-abandoned=1; Path=/; Max-Age=${ABANDONED_SECONDS}; SameSite=Strict`;
}

/** Call it before going to another node, where Sign out could not reach this one's login. @param {Status} status */
export function leaveNode({ node, nodes }) {
  nodes.filter(({ name }) => name === node).forEach(abandon);
  // A node that only hangs finds this request when it wakes.
  fetch("/api/v1/whoami", { keepalive: true, cache: "no-store" }).catch(() => {});
}

/** Nodes on one host share their cookies, so it covers those too. @param {Status} status */
export async function signOut({ nodes }) {
  await call("POST", "logout", { signal: AbortSignal.timeout(PATIENCE_MS) });
  nodes.forEach(abandon);
  location.reload();
}
