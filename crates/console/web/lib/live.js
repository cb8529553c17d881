// Keeps a view of the cluster fresh.

import { call, isKind, messageOf } from "./api.js";

/** @import { Status, View } from "./types.js" */

/** Short enough that a failover shows well within a second. */
const POLL_MS = 250;
const ACTIVITY_MS = 1000;
const PATIENCE_MS = 3000;

/** @param {number} ms */
function sleep(ms) {
  return new Promise((resolve) => setTimeout(resolve, ms));
}

/** @param {(view: View) => Promise<void>} show */
export async function watchCluster(show) {
  /** @type {View} */
  let view = { link: "connecting", activity: { events: [], samples: [] } };
  let activityDue = 0;
  for (;;) {
    try {
      const signal = AbortSignal.timeout(PATIENCE_MS);
      /** @type {Status} */
      const status = await call("GET", "status", { signal });
      let { activity, user } = view;
      if (performance.now() >= activityDue || outline(status) !== outline(view.status)) {
        [activity, user] = await Promise.all([call("GET", "activity", { signal }), whoAmI(signal)]);
        activityDue = performance.now() + ACTIVITY_MS;
      }
      view = { link: "live", status, activity, user };
    } catch (error) {
      view = { ...view, link: isKind(error, "unauthorized") ? "locked" : "lost", cause: messageOf(error) };
    }
    await show(view);
    // Signing in reloads the page.
    if (view.link === "locked") return;
    await sleep(POLL_MS);
    while (document.hidden) await nextEvent("visibilitychange");
  }
}

/** @param {AbortSignal} signal @returns {Promise<string | undefined>} */
async function whoAmI(signal) {
  const identity = await call("GET", "whoami", { signal });
  return identity.signed_in ? identity.user : undefined;
}

/** What changes when there is a new event. @param {Status} [status] */
function outline(status) {
  return JSON.stringify([status?.version, status?.nodes.map(({ up }) => up), status?.groups.map((g) => g.leader)]);
}

/** @param {string} type */
function nextEvent(type) {
  return new Promise((resolve) => document.addEventListener(type, resolve, { once: true }));
}
