// Keeps a view of the cluster fresh.

import { call, isKind, messageOf } from "./api.js";

/** @import { Accepted, Status, View } from "./types.js" */

/** Short enough that a failover shows well within a second. */
const POLL_MS = 250;
const ACTIVITY_MS = 1000;
const PATIENCE_MS = 3000;

/** @param {number} ms */
export function sleep(ms) {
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
      let { activity } = view;
      if (performance.now() >= activityDue || outline(status) !== outline(view.status)) {
        activity = await call("GET", "activity", { signal });
        activityDue = performance.now() + ACTIVITY_MS;
      }
      view = { link: "live", status, activity };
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

/** What changes when there is a new event. @param {Status} [status] */
function outline(status) {
  return JSON.stringify([status?.version, status?.nodes.map(({ up }) => up), status?.groups.map((g) => g.leader)]);
}

/** @param {string} type */
function nextEvent(type) {
  return new Promise((resolve) => document.addEventListener(type, resolve, { once: true }));
}

/** Waits until a group that was just added can take keys. @param {Accepted} accepted */
export async function untilGroupServes({ group }) {
  for (let tries = 0; tries < 40; tries++) {
    /** @type {Status} */
    const status = await call("GET", "status");
    if (status.groups.some(({ id, keys }) => id === group && keys !== null)) return;
    await sleep(POLL_MS);
  }
  throw new Error(`Group ${group} was added, but has no leader yet.`);
}
