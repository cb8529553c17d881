import { button, column, expect, expectRefusal, region, submit, test } from "./support.js";

test("a volume is added, shown, grown and deleted", async ({ page, cluster }) => {
  const [node] = await cluster.start({ members: [[]], servesVolumes: true });
  await page.goto(`${node.url}/#volumes`);
  await expect(region(page, "Volumes")).toContainText("none yet");

  await button(page, "Add volume").click();
  await submit(page, "Add volume", { Name: "pg", "Size in GiB": "1.5" });
  await expect(column(page, "Volumes", 2)).toHaveText(["1.5 GiB"]);
  const { paths, secret } = await node.cli("volume", "show", "pg");
  await expect(region(page, "Attach pg").locator("code")).toHaveText(paths[0].connect);
  await button(page, "Hide").click();
  await expect(page.getByText(secret)).toBeHidden();
  await button(page, "Attach pg").click();
  await expect(page.getByText(secret)).toBeVisible();

  await button(page, "Grow pg").click();
  const dialog = page.getByRole("dialog");
  await dialog.getByLabel("Size in GiB").fill("1");
  await button(dialog, "Grow volume").click();
  await expect(dialog.getByRole("alert")).toContainText("can't shrink");
  await submit(page, "Grow volume", { "Size in GiB": "2048" });
  await expect(column(page, "Volumes", 2)).toHaveText(["2 TiB"]);

  await button(page, "Delete pg").click();
  await submit(page, "Delete volume");
  await expect(region(page, "Volumes")).toContainText("none yet");
  await expect(page.getByText(secret)).toBeHidden();
  expect(await node.cli("volume", "list")).toEqual([]);
});

test("a volume that took another's name is neither deleted nor grown", async ({ page, node }) => {
  await node.cli("volume", "create", "reused", "1GiB");
  await page.goto(`${node.url}/#volumes`);
  for (const [verb, fields] of [["Delete"], ["Grow", { "Size in GiB": "2" }]]) {
    await page.reload();
    await button(page, `${verb} reused`).click();
    await node.cli("volume", "delete", "reused", "--yes");
    await node.cli("volume", "create", "reused", "1GiB");
    await expectRefusal(page, `${verb} volume`, fields, "Another volume has the name");
    expect((await node.cli("volume", "show", "reused")).bytes).toBe(2 ** 30);
  }
});
