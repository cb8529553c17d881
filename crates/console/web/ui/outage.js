// What happens when the node that serves the console goes away.

import { h } from "../lib/dom.js";
import { leaveNode } from "../lib/logins.js";

/** @import { Status, View } from "../lib/types.js" */

const PROBE_MS = 500;

/** @param {string} address */
function originOf(address) {
  return `${location.protocol}//${address}`;
}

/** @param {Status} status */
function otherNodes({ node, nodes }) {
  return nodes.filter(({ name, up }) => up && name !== node);
}

/** @param {View} view */
export function banner({ link, cause, status }) {
  if (link !== "lost") return false;
  const onclick = () => status && leaveNode(status);
  const links = (status ? otherNodes(status) : []).map(({ name, http_addr }) =>
    h("a", { href: `${originOf(http_addr)}/${location.hash}`, onclick, onauxclick: onclick }, `Open ${name}`),
  );
  return h("p", {}, h("span", {}, `${cause}. What you see may be out of date. Trying again…`), links);
}

/** Goes on at another node, unless that would lose the user's input. @param {Status} status */
export async function moveToLiveNode(status) {
  // Through a proxy or a tunnel, the nodes' own addresses may lead somewhere else.
  const here = location.host.replace("localhost", "127.0.0.1");
  const isDirect = status.nodes.some(({ name, http_addr }) => name === status.node && http_addr === here);
  if (!isDirect || document.querySelector("dialog") || (await answers(location.origin))) return;
  const origins = otherNodes(status).map(({ http_addr }) => originOf(http_addr));
  const answered = await Promise.all(origins.map(answers));
  const origin = origins[answered.indexOf(true)];
  // A dialog may have opened during the probes.
  if (!origin || document.querySelector("dialog")) return;
  leaveNode(status);
  location.replace(`${origin}/${location.hash}`);
}

/** Any answer will do, also the refusal that another origin gets. @param {string} origin */
function answers(origin) {
  const probe = fetch(`${origin}/healthz`, {
    mode: "no-cors",
    cache: "no-store",
    signal: AbortSignal.timeout(PROBE_MS),
  });
  return probe.then(
    () => true,
    () => false,
  );
}
