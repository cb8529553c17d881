import { button, column, expect, numbers, region, submit, test } from "./support.js";

test("keys outlive a restart, a failover and a new partition", async ({ page, cluster }) => {
  await cluster.start();
  const [home] = (await cluster.leaderFirst()).slice(1);
  const go = (name) => page.getByRole("link", { name }).click();
  await page.goto(`${home.url}/#data`);

  await test.step("write keys 1 to 100", async () => {
    await button(page, "Add range").click();
    await submit(page, "Write keys", { From: "1", To: "100" });
    await expect(column(page, "Keys", 1)).toHaveText(numbers(1, 100));
    await expect(column(page, "Keys", 2)).toHaveText(numbers(1, 100));
  });

  await test.step("restart a node", async () => {
    await page.goto("about:blank");
    await home.kill();
    await home.start();
    await page.goto(`${home.url}/#data`);
    await expect(column(page, "Keys", 2)).toHaveText(numbers(1, 100));
  });

  await test.step("set key 1 to 10", async () => {
    await button(page, "1").click();
    await submit(page, "Save", { Value: "10" });
    await expect(column(page, "Keys", 2).first()).toHaveText("10");
    expect(await home.redis("GET 1")).toBe("$2\r\n10\r\n");
  });

  await test.step("kill the leader", async () => {
    const leader = cluster.nodes.find((node) => node !== home);
    await home.cli("group", "set-leader", "1", leader.name);
    await go("Cluster");
    const shown = column(page, "Groups", 2).first();
    await expect(shown).toHaveText(leader.name);
    await expect(page.getByText(`Cluster version ${(await home.cli("status")).cluster_version}`)).toBeVisible();
    await leader.kill();
    await expect(shown).toHaveText(new RegExp(`^(?!${leader.name})n\\d$`));
    await expect(page.getByLabel(`Node ${leader.name}`)).toContainText("Down");
    await expect(region(page, "Recent events")).toContainText(`Node ${leader.name} is down`);
    expect(await shown.textContent()).toBe((await home.cli("status")).groups[0].leader);
    await leader.start();
    await expect(page.getByText("Healthy")).toBeVisible();
  });

  await test.step("add a partition at point 1 and delete it", async () => {
    await go("Ring");
    await button(page, "Add partition").click();
    await page.getByLabel("Owner").selectOption("A new group");
    await submit(page, "Add partition", { Point: "1" });
    await expect(column(page, "Partitions", 1).first()).toHaveText("1");
    await expect(column(page, "Partitions", 2).first()).toHaveText("Group 2");
    await expect(region(page, "Under way")).toBeHidden();
    await button(page, "Delete the partition at point 1").click();
    await submit(page, "Delete partition");
    await expect(column(page, "Partitions", 1).first()).not.toHaveText("1");
    expect((await home.cli("status")).ring.map(({ point }) => point)).not.toContain(1);
    await go("Data");
    await expect(column(page, "Keys", 2)).toHaveText(["10", ...numbers(2, 100)]);
  });
});

test("the console moves on when its own node dies", async ({ page, cluster }) => {
  await cluster.start();
  const [leader] = await cluster.leaderFirst();
  await page.goto(leader.url);
  await expect(page.getByText("Healthy")).toBeVisible();
  await leader.kill();
  await expect(page.getByLabel(`Node ${leader.name}`)).toContainText("Down");
  await expect(column(page, "Groups", 2).first()).toHaveText(new RegExp(`^(?!${leader.name})n\\d$`));
});

test("a group is added and deleted, and a key is found on the ring", async ({ page, cluster }) => {
  const [node] = await cluster.start();
  await node.addRange({ from: 1, to: 2000 });
  await page.goto(`${node.url}/#ring`);
  await page.getByLabel("Where does a key land?").fill("foo");
  await expect(page.getByText("(slot 12,182) is in group 1")).toBeVisible();

  await button(page, "Add group").click();
  await submit(page, "Add group");
  await expect(column(page, "Groups", 2)).toHaveText(["50%", "50%"]);
  await expect(region(page, "Under way")).toBeHidden();
  await button(page, "Delete group 1").click();
  await submit(page, "Delete group");
  await expect(column(page, "Groups", 4)).toHaveText(["2,000"]);
  await expect(page.getByText("(slot 12,182) is in group 2")).toBeVisible();
});
