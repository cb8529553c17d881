// The groups with their replicas, and the nodes by site.

import { h } from "../lib/dom.js";
import { count, latency, plural, UNKNOWN } from "../lib/format.js";
import { card, groupName, pill, table } from "../ui/parts.js";

/** @import { NodeStatus, Status } from "../lib/types.js" */

/** @param {Status} status */
export function groupsCard({ groups, control, nodes }) {
  const down = new Set(nodes.filter(({ up }) => !up).map(({ name }) => name));
  const rows = [...groups, ...(control ? [control] : [])].map(({ id, leader, voters, observers, term, lag, keys }) => {
    const lags = new Map(Object.entries(lag));
    /** @param {string} name */
    const replica = (name) =>
      down.has(name)
        ? h("span", { class: "chip bad" }, `${name} down`)
        : h("span", { class: "chip", title: `Entries behind: ${count(lags.get(name))}` }, name);
    /** @param {string[]} names */
    const chips = (names) => h("div", { class: "chips" }, names.length > 0 ? names.map(replica) : UNKNOWN);
    return [
      groupName(id),
      leader === null ? h("span", { class: "chip bad" }, "no leader") : h("span", { class: "chip leader" }, leader),
      chips(voters.filter((name) => name !== leader)),
      chips(observers),
      count(term),
      count(lags.size > 0 ? Math.max(...lags.values()) : null),
      count(keys),
    ];
  });
  const groupTable = table(
    [["Group"], ["Leader"], ["Followers"], ["Observers"], ["Term", "number"], ["Lag", "number"], ["Keys", "number"]],
    rows,
  );
  return card("Groups", h("small", { class: "muted" }, "Lag is the slowest replica's, in log entries"), groupTable);
}

/** @param {Status} status */
export function nodesCard(status) {
  const sites = [...new Set(status.nodes.map(({ site }) => site))].map((site) => {
    const tiles = status.nodes.filter((node) => node.site === site).map((node) => nodeTile(node, status));
    return h("div", { class: "site" }, h("h3", {}, `Site ${site}`), h("ul", {}, tiles));
  });
  return card("Nodes", versionNote(status), h("div", { class: "sites" }, sites));
}

/** @param {Status} status */
function versionNote({ cluster_version, available_version }) {
  const advice = available_version === null ? "" : `. Run “ringleader upgrade” to raise it to ${available_version}`;
  return cluster_version !== null && h("small", { class: "muted" }, `Cluster version ${cluster_version}${advice}`);
}

/** @param {NodeStatus} node @param {Status} status */
function nodeTile(node, { groups, cluster_version }) {
  const { name, addr, role, up, transport, stale_ms, newest_version, workers } = node;
  const led = groups.filter(({ leader }) => leader === name).length;
  const link = transport !== "none" && transport.toUpperCase();
  const behind = stale_ms && `${latency(stale_ms * 1000)} behind`;
  const newer = newest_version !== null && newest_version !== cluster_version && `supports version ${newest_version}`;
  const busiest = Math.max(...workers.map(({ busy_percent }) => busy_percent));
  const busy = workers.length > 1 && `${workers.length} workers, up to ${busiest}% busy`;
  const facts = [role, link, led > 0 && `leads ${plural(led, "group")}`, busy, behind, newer];
  return h(
    "li",
    { class: up ? "node" : "node down", "aria-label": `Node ${name}` },
    h("div", {}, h("b", {}, name), stateOf(node)),
    h("span", { class: "mono muted" }, addr),
    h("span", { class: "muted" }, facts.filter(Boolean).join(" · ")),
  );
}

/** @param {NodeStatus} node */
function stateOf({ up, disk_full, wrong_clock }) {
  if (!up) return pill("bad", "Down");
  if (disk_full) return pill("bad", "Disk full");
  return wrong_clock ? pill("warn", "Wrong clock") : pill("good", "Up");
}
