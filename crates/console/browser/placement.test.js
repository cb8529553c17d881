// What the console says of where keys are kept.

import AxeBuilder from "@axe-core/playwright";
import { button, expect, expectRefusal, region, submit, test } from "./support.js";

test("keys go to a group of one node only after a warning", async ({ page, cluster }) => {
  const [node] = await cluster.start();
  const warning = page.getByRole("dialog").getByText("only one copy");
  await page.goto(`${node.url}/#ring`);
  await button(page, "Add group").click();
  await expect(warning).toBeHidden();
  await page.getByLabel("n3").check();
  await expect(warning).toBeVisible();
  await submit(page, "Add group", { Partitions: "0" });

  await button(page, "Delete group 1").click();
  await expect(warning).toBeVisible();
  await page.keyboard.press("Escape");
  await button(page, "Add partition").click();
  await expect(warning).toBeHidden();
  await page.getByLabel("Owner").selectOption("Group 2");
  await expect(warning).toBeVisible();
});

test("a partition for a new group is refused whole during a move", async ({ page, cluster }) => {
  const [node, , absent] = await cluster.start();
  await node.cli("group", "add", "--nodes", absent.name, "--points", "0");
  await page.goto(`${node.url}/#ring`);
  await button(page, "Add partition").click();
  await page.getByLabel("Owner").selectOption("A new group");
  // A move to a group that hangs does not end. It is accepted while the node still counts as up.
  await expect(async () => {
    absent.resume();
    await node.cli("verify");
    absent.pause();
    const response = await fetch(`${node.url}/api/v1/ring/30000`, { method: "PUT", body: '{"group": 2}' });
    expect(response.status).toBe(202);
  }).toPass();
  await expectRefusal(page, "Add partition", { Point: "1" }, "still moving keys");
  expect((await node.cli("status")).groups.map(({ id }) => id)).toEqual([1, 2]);
});

test("a group that one site can stop is named on the Cluster page", async ({ page, cluster }, info) => {
  const [node] = await cluster.start({ members: ["a", "a", "b", "c"].map((site) => ["--site", site]) });
  await page.goto(node.url);
  await expect(page.getByText("Healthy")).toBeVisible();
  await expect(region(page, "Warnings")).toBeHidden();
  await node.cli("group", "set-voters", "1", "n1,n2,n3");
  await expect(region(page, "Warnings").getByRole("listitem")).toHaveText((await node.cli("status")).warnings);
  await expect(region(page, "Warnings")).toContainText(/group 1/i);
  await expect(page.getByRole("banner")).toContainText("1 warning");
  await page.screenshot({ path: info.outputPath("warnings.png") });
  expect((await new AxeBuilder({ page }).withTags(["wcag2a", "wcag2aa"]).analyze()).violations).toEqual([]);
});

test("a wrong clock is its node's state, and a warning stays text", async ({ page, node }) => {
  const warnings = ["<img src=x onerror=alert(1)>", "Another."];
  await page.route("**/api/v1/status", async (route) => {
    const status = await node.cli("status");
    await route.fulfill({ json: { ...status, warnings, nodes: [{ ...status.nodes[0], wrong_clock: true }] } });
  });
  await page.goto(node.url);
  await expect(page.getByLabel("Node n1")).toContainText("Wrong clock");
  await expect(region(page, "Warnings").getByRole("listitem")).toHaveText(warnings);
  await expect(page.getByRole("banner")).toContainText("2 warnings");
  await page.unrouteAll({ behavior: "wait" });
});
