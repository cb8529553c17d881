// Starts the console: the frame, the page that the address names, and the polling that keeps both live.

import { clusterPage } from "./cluster/page.js";
import { dataPage } from "./data/page.js";
import { addressedPage } from "./lib/address.js";
import { h, render } from "./lib/dom.js";
import { watchCluster } from "./lib/live.js";
import { ringPage } from "./ring/page.js";
import { header } from "./ui/header.js";
import { loginPage } from "./ui/login.js";
import { notices } from "./ui/notices.js";
import { banner, moveToLiveNode } from "./ui/outage.js";
import { restoreTheme } from "./ui/theme.js";
import { volumesPage } from "./volumes/page.js";

/** @import { Page, View } from "./lib/types.js" */

const PAGES = { Cluster: clusterPage, Ring: ringPage, Data: dataPage, Volumes: volumesPage };
const NAMES = /** @type {(keyof typeof PAGES)[]} */ (Object.keys(PAGES));

const top = h("header", { class: "top" });
const alerts = h("div", { class: "alerts", role: "alert" });
const main = h("main");

/** @type {View} */
let view = { link: "connecting", activity: { events: [], samples: [] } };
/** @type {{ name: string, page: Page } | undefined} */
let shown;

function wantedPage() {
  return NAMES.find((name) => addressedPage() === name.toLowerCase()) ?? "Cluster";
}

/** Its links hold parts of the address. */
function refreshFrame() {
  render(top, header(view.link === "locked" ? [] : NAMES, wantedPage(), view));
  render(alerts, banner(view));
}

/** @param {boolean} [hasNavigated] Then the page starts anew, from the address. */
function refresh(hasNavigated = false) {
  refreshFrame();
  const [wanted, isLocked] = [wantedPage(), view.link === "locked"];
  if (!isLocked && !view.status) return;
  const name = isLocked ? "Sign in" : wanted;
  if (hasNavigated || shown?.name !== name) open(name, isLocked ? loginPage() : PAGES[wanted]());
  if (view.status && !isLocked) shown?.page.update?.(view.status, view.activity);
}

/** @param {string} name @param {Page} page */
function open(name, page) {
  shown?.page.close?.();
  shown = { name, page };
  document.title = `${name} · Ringleader`;
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
  main.replaceChildren(page.element);
  page.firstFocus?.focus();
}

restoreTheme();
document.body.append(top, alerts, main, notices);
addEventListener("hashchange", () => refresh(true));
addEventListener("addresschange", refreshFrame);
// Back would show a page as it was left, though its login may have ended since.
addEventListener("pageshow", ({ persisted }) => persisted && location.reload());
watchCluster(async (next) => {
  view = next;
  refresh();
  if (view.link === "lost" && view.status) await moveToLiveNode(view.status);
});
