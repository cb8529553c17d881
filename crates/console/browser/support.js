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

/** Fills the open dialog's fields by their labels, and submits it. */
export async function submit(page, action, fields = {}) {
  const dialog = page.getByRole("dialog");
  for (const [label, text] of Object.entries(fields)) await dialog.getByLabel(label, { exact: true }).fill(text);
  await button(dialog, action).click();
  await expect(dialog).toBeHidden();
}

export function numbers(first, last) {
  return Array.from({ length: last - first + 1 }, (_, index) => `${first + index}`);
}
