// Conclusions from a status that several pages draw.

import { plural } from "./format.js";

/** @import { Status } from "./types.js" */

/** The worst that is true of the cluster, and how many warnings it has. @param {Status} status */
export function health(status) {
  const trouble = worstTrouble(status);
  if (status.warnings.length === 0) return trouble ?? { tone: "good", text: "Healthy" };
  const warnings = plural(status.warnings.length, "warning");
  return trouble ? { ...trouble, text: `${trouble.text} · ${warnings}` } : { tone: "warn", text: warnings };
}

/** @param {Status} status @returns {{ tone: string, text: string } | undefined} */
function worstTrouble({ cluster, nodes, groups, control }) {
  const leaderless = groups.filter(({ leader }) => leader === null).length;
  const full = nodes.filter((node) => node.disk_full).length;
  const damaged = nodes.filter((node) => node.replaces_damaged || node.damaged_groups.length > 0).length;
  const down = nodes.filter(({ up }) => !up).length;
  if (cluster === null) return { tone: "warn", text: "No cluster yet" };
  if (leaderless > 0) return { tone: "bad", text: `${plural(leaderless, "group")} without a leader` };
  if (full > 0) return { tone: "bad", text: `${plural(full, "disk")} full` };
  if (damaged > 0) return { tone: "warn", text: `${plural(damaged, "node")} being rebuilt` };
  if (down > 0) return { tone: "warn", text: `${plural(down, "node")} down` };
  return control?.leader ? undefined : { tone: "warn", text: "No control leader" };
}

/** In all databases, or null unless every group answered. @param {Status} status */
export function totalKeys({ groups }) {
  return groups.some(({ keys }) => keys === null) ? null : groups.reduce((sum, { keys }) => sum + (keys ?? 0), 0);
}
