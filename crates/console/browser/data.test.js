import { button, column, expect, numbers, ONE_NODE, openCollection, region, submit, test } from "./support.js";

test("hostile keys and values stay text", async ({ page, cluster }) => {
  const [node] = await cluster.start(ONE_NODE);
  const markup = `<img src=x onerror=alert(1)></td><script>alert("2")</script>`;
  const keys = [
    [encodeURIComponent(markup), markup],
    ["..", ".."],
    ["a%2Fb%3Fc%26d%23e%2B%25", "a/b?c&d#e+%"],
    ["%00%FF%0A%5C", "\\x00\\xff\\x0a\\\\"],
    ["%E2%80%AEgpj.exe", "\\xe2\\x80\\xaegpj.exe"],
    ["%E9%94%AE", "键"],
  ];
  for (const [encoded] of keys) await node.put(encoded, markup);
  await page.goto(`${node.url}/#data`);
  await expect(column(page, "Keys", 2)).toHaveText(keys.map(() => markup));
  await expect(page.locator("main img, main script")).toHaveCount(0);

  for (const [encoded, shown] of keys) {
    await page.getByLabel("Search").fill(shown);
    await expect(column(page, "Keys", 1)).toHaveText([shown]);
    await button(page, shown).click();
    await expect(page.getByRole("textbox", { name: "Value" })).toHaveValue(markup);
    await submit(page, "Save", { Value: "edited" });
    expect(`${await node.get(encoded)}`).toBe("edited");
    await button(page, `Delete key ${shown}`).click();
    await expect(page.getByRole("dialog").locator("code")).toHaveText(shown);
    await submit(page, "Delete key");
    expect(await node.get(encoded)).toBeNull();
  }
});

test("binary and large values are not damaged by the editor", async ({ page, cluster }) => {
  const [node] = await cluster.start(ONE_NODE);
  const large = Buffer.alloc(3 << 20, "x");
  await node.put("binary", Buffer.from([0, 255, 13, 10]));
  await node.put("large", large);
  await node.redis("EXPIRE binary 5000");
  await page.goto(`${node.url}/#data`);
  const value = page.getByRole("textbox", { name: "Value" });

  await button(page, "binary").click();
  await expect(value).toHaveValue("00 ff 0d 0a");
  await submit(page, "Save", { Value: "00 fe 0d" });
  expect([...(await node.get("binary"))]).toEqual([0, 254, 13]);
  expect(await node.redis("TTL binary")).toMatch(/^:(5000|4\d{3})\r/);

  await button(page, "large").click();
  await expect(page.getByText("3 MiB, of which the first 64 KiB are shown")).toBeVisible();
  await expect(value).not.toBeEditable();
  await submit(page, "Save", { "Expires in seconds": "86400" });
  await expect(column(page, "Keys", 5).last()).toHaveText("in 24 h");
  expect((await node.get("large")).equals(large)).toBe(true);
});

test("a range's prefix is the bytes that Add key would write", async ({ page, node }) => {
  await page.goto(`${node.url}/#data`);
  await button(page, "Add range").click();
  await submit(page, "Write keys", { To: "2", Prefix: "bin\\xff\\\\:" });
  await expect(column(page, "Keys", 1)).toHaveText(["bin\\xff\\\\:1", "bin\\xff\\\\:2"]);
  expect(`${await node.get("bin%FF%5C:2")}`).toBe("2");
});

test("the database, the search and the open key outlast their node", async ({ page, cluster }) => {
  const [first] = await cluster.start();
  await first.redis('HSET "h&#\\xff" in zero', "SELECT 3", 'HSET "h&#\\xff" in three', "SET other 1");
  await page.goto(`${first.url}/#data`);
  await page.getByLabel("Database").selectOption("3");
  expect(await page.getByRole("link", { name: "Ring" }).getAttribute("href")).toBe("#ring?db=3");
  await page.getByRole("link", { name: "Ring" }).click();
  await page.getByRole("link", { name: "Data" }).click();
  await page.getByLabel("Search").fill("h&");
  await openCollection(page, "h&#\\xff");
  await first.kill();
  await page.waitForURL(({ origin }) => origin !== first.url);
  await expect(column(page, "Elements", 2)).toHaveText(["three"]);
  await button(page, "← All keys").click();
  await page.reload();
  await expect(page.getByLabel("Database")).toHaveValue("3");
  await expect(column(page, "Keys", 1)).toHaveText(["h&#\\xff"]);
});

test("pages cover every key once, and a search finds its keys", async ({ page, cluster }) => {
  const [node] = await cluster.start({ ...ONE_NODE, groups: 2 });
  await node.addRange({ db: 3, prefix: "user:", from: 1, to: 250 });
  await page.goto(`${node.url}/#data`);
  await expect(page.getByText("There are no keys here")).toBeVisible();
  await page.getByLabel("Database").selectOption("3");
  const seen = [];
  for (const summary of ["Page 1 · 100 keys", "Page 2 · 100 keys", "Page 3 · 50 keys"]) {
    if (seen.length > 0) await button(page, "Next").click();
    await expect(region(page, "Keys")).toContainText(summary);
    seen.push(...(await column(page, "Keys", 2).allTextContents()));
  }
  expect(seen.toSorted((a, b) => a - b)).toEqual(numbers(1, 250));
  await expect(button(page, "Next")).toBeDisabled();

  await page.getByLabel("Search").fill("user:24");
  await expect(column(page, "Keys", 2)).toHaveText(["24", ...numbers(240, 249)]);
  await page.getByLabel("Search").fill("*:?99");
  await expect(column(page, "Keys", 2)).toHaveText(["199"]);
});
