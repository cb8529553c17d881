// What the tests share.

import { test as base, expect } from "@playwright/test";
import { Cluster } from "./cluster.js";

export { expect };

export const ONE_NODE = { members: [[]] };

export const test = base.extend({
  // biome-ignore lint/correctness/noEmptyPattern: Playwright reads a fixture's needs from this pattern.
  async cluster({}, use, info) {
    const cluster = new Cluster();
    await use(cluster);
    await cluster.stop();
    if (info.status !== info.expectedStatus) {
      for (const { name, log } of cluster.nodes) console.log(`--- ${name}\n${log}`);
    }
  },

  sharedCluster: [
    // biome-ignore lint/correctness/noEmptyPattern: As above.
    async ({}, use) => {
      const cluster = new Cluster();
      await cluster.start(ONE_NODE);
      await use(cluster);
      await cluster.stop();
    },
    { scope: "worker" },
  ],

  /** A lone node without keys, which tests share. */
  async node({ sharedCluster }, use) {
    const [node] = sharedCluster.nodes;
    expect(await node.redis("FLUSHALL")).toBe("+OK\r\n");
    await use(node);
  },

  /** Any uncaught error, alert box or breach of the content security policy fails the test. */
  async page({ page }, use) {
    const faults = [];
    page.on("pageerror", (error) => faults.push(error.message));
    page.on("dialog", (dialog) => faults.push(`alert: ${dialog.message()}`));
    page.on("console", (message) => /Content Security|Trusted/i.test(message.text()) && faults.push(message.text()));
    await use(page);
    expect(faults).toEqual([]);
  },
});

export function button(scope, name) {
  return scope.getByRole("button", { name, exact: true });
}

export function region(page, name) {
  return page.getByRole("region", { name, exact: true });
}

/** The cells of one column in the table of that name, counted from 1. */
export function column(page, name, number) {
  return region(page, name).locator(`tbody td:nth-child(${number})`);
}

/** Fills the open dialog's fields by their labels, and presses a button. */
export async function press(page, action, fields = {}) {
  const dialog = page.getByRole("dialog");
  for (const [label, text] of Object.entries(fields)) await dialog.getByLabel(label, { exact: true }).fill(text);
  await button(dialog, action).click();
}

/** The same, and the dialog closes. */
export async function submit(page, action, fields) {
  await press(page, action, fields);
  await expect(page.getByRole("dialog")).toBeHidden();
}

/** The same, and the dialog stays open with a problem. */
export async function expectRefusal(page, action, fields, problem) {
  await press(page, action, fields);
  await expect(page.getByRole("dialog").getByRole("alert").filter({ hasText: problem })).toBeVisible();
}

export async function openCollection(page, name) {
  if (await button(page, "← All keys").isVisible()) await button(page, "← All keys").click();
  await button(region(page, "Keys"), name).click();
  await expect(page.getByRole("heading", { level: 1 })).toHaveText(name);
}

export async function signIn(page, user, password) {
  await page.getByLabel("User").fill(user);
  await page.getByLabel("Password").fill(password);
  await page.keyboard.press("Enter");
}

/** The requests for a change that the page makes from now on. */
export function recordChanges(page) {
  const changes = [];
  page.on("request", (request) => request.method() !== "GET" && changes.push(request));
  return changes;
}

export function numbers(first, last) {
  return Array.from({ length: last - first + 1 }, (_, index) => `${first + index}`);
}
