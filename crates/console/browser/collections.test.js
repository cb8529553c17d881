import AxeBuilder from "@axe-core/playwright";
import { button, column, expect, numbers, openCollection, region, submit, test } from "./support.js";

const MARKUP = "<img/src=x/onerror=alert(1)>";

test("a key of every type is created, and its elements are added, edited and deleted", async ({ page, node }) => {
  await page.goto(`${node.url}/#data`);
  const cases = [
    ["Hash", "field", "HGETALL k", { Field: "a", Value: "1" }, { Field: "b", Value: "2" }, { Field: MARKUP }],
    ["List", "element", "LRANGE k 0 -1", { Value: "a" }, { Value: "b" }, { Value: MARKUP }],
    ["Set", "member", "SMEMBERS k", { Member: "a" }, { Member: "b" }, { Member: MARKUP }],
    ["Sorted set", "member", "ZRANGE k 0 -1", { Member: "a", Score: "-inf" }, { Member: "b" }, { Member: MARKUP }],
  ];
  const links = column(page, "Elements", 1).getByRole("button");
  for (const [type, noun, read, first, second, edit] of cases) {
    await button(page, "Add key").click();
    await page.getByLabel("Type").selectOption(type);
    await submit(page, "Save", { Key: "k", "Expires in seconds": "5000", ...first });
    await expect(column(page, "Keys", 2)).toHaveText([`1 ${noun}`]);
    await openCollection(page, "k");
    await button(page, `Add ${noun}`).click();
    await submit(page, "Save", second);
    await expect(page.getByText(`2 ${noun}s · Expires in 83 min`)).toBeVisible();
    await links.last().click();
    await submit(page, "Save", edit);
    await expect(region(page, "Elements")).toContainText(MARKUP);
    await page
      .getByRole("button", { name: `Delete ${noun} ` })
      .first()
      .click();
    await submit(page, `Delete ${noun}`);
    await expect(links).toHaveCount(1);
    expect(await node.words(read)).toEqual(type === "Hash" ? [MARKUP, "2"] : [MARKUP]);
    await button(page, "Expiry").click();
    await submit(page, "Save", { "Expires in seconds": "" });
    await expect(page.getByText("Never expires")).toBeVisible();
    await button(page, "Delete key").click();
    await submit(page, "Delete key");
    await expect(page.getByText("There are no keys here")).toBeVisible();
  }
});

test("a stream shows its entries and groups, and takes new entries", async ({ page, node }) => {
  await page.goto(`${node.url}/#data`);
  await button(page, "Add key").click();
  await page.getByLabel("Type").selectOption("Stream");
  await button(page, "One more field").click();
  await submit(page, "Save", { Key: "jobs", Id: "1-1", "Field 1": "a", "Value 1": "\\xff", "Field 2": "b" });
  await node.redis("XGROUP CREATE jobs workers 0", "XREADGROUP GROUP workers ann STREAMS jobs >");
  await openCollection(page, "jobs");
  await button(page, "Add entry").click();
  await submit(page, "Save", { "Field 1": "c", "Value 1": "3" });
  await expect(column(page, "Elements", 2)).toHaveText(["c=3", "a=\\xff b="]);
  await expect(region(page, "Consumer groups").locator("td")).toHaveText(["workers", "1-1", "1", "1", "1"]);
  await button(page, "1-1").click();
  await expect(page.getByLabel("Value 1")).not.toBeEditable();
  await submit(page, "Close");
  await button(page, "Delete entry 1-1").click();
  await submit(page, "Delete entry");
  expect(await node.redis("XLEN jobs")).toBe(":1\r\n");
});

test("huge collections are paged, searched and entered in the middle", async ({ page, node }) => {
  const thousands = numbers(0, 49).map((thousand) => numbers(thousand * 1000, thousand * 1000 + 999).join(" "));
  await node.redis(...thousands.flatMap((words) => [`RPUSH list ${words}`, `SADD set ${words}`]));
  await page.goto(`${node.url}/#data`);
  await expect(column(page, "Keys", 2)).toHaveText(["50,000 elements", "50,000 members"]);
  await openCollection(page, "list");
  await expect(column(page, "Elements", 2)).toHaveText(numbers(0, 99));
  await page.getByLabel("Start at index").fill("49850");
  await expect(column(page, "Elements", 2)).toHaveText(numbers(49_850, 49_949));
  await button(page, "Next").click();
  await expect(column(page, "Elements", 2)).toHaveText(numbers(49_950, 49_999));
  await expect(button(page, "Next")).toBeDisabled();

  await button(page, "Delete element 49960").click();
  await node.redis("LPOP list");
  await button(page, "Delete element").click();
  await expect(page.getByRole("dialog")).toContainText("The list has changed");
  await submit(page, "Cancel");

  await openCollection(page, "set");
  await page.getByLabel("Search").fill("31337");
  await expect(column(page, "Elements", 1)).toHaveText(["31337"]);
});

test("binary and long elements are not damaged by the editor", async ({ page, node }) => {
  const elements = `${node.url}/api/v1/elements?key=hash`;
  await node.redis('HSET hash "\\x00\\xff" "\\r\\n\\xfe"');
  const body = JSON.stringify({ new: { type: "hash", field: "long", value: "x".repeat(100 << 10) } });
  await fetch(elements, { method: "POST", body });
  await page.goto(`${node.url}/#data`);
  await openCollection(page, "hash");
  await button(page, "\\x00\\xff").click();
  await expect(page.getByRole("textbox", { name: "Value" })).toHaveValue("0d 0a fe");
  await submit(page, "Save", { Value: "0d 0a fd" });

  await button(page, "long").click();
  await expect(page.getByText("100 KiB, of which the first 64 KiB are shown")).toBeVisible();
  await page.getByLabel("Field", { exact: true }).fill("renamed");
  await button(page, "Save").click();
  await expect(page.getByRole("dialog")).toContainText("Only the start");
  await submit(page, "Cancel");
  expect(await node.redis("HSTRLEN hash long")).toBe(":102400\r\n");
  await button(page, "Delete field long").click();
  await submit(page, "Delete field");
  const left = [{ type: "hash", field: { base64: "AP8=" }, value: { base64: "DQr9" } }];
  expect((await (await fetch(elements)).json()).elements).toEqual(left);
});

test("the page of every type is accessible, and fits a narrow window", async ({ page, node }, info) => {
  await node.redis(
    'HSET hash name "Ada Lovelace" mail ada@example.com avatar "\\x89PNG\\r\\n"',
    'RPUSH list first second "a value that is much too long for a narrow window"',
    "SADD set red green blue",
    "ZADD zset 1.5 low 1700000000000 high inf top",
    "XADD stream * job mail to ada@example.com",
    "XGROUP CREATE stream workers 0",
  );
  await page.goto(`${node.url}/#data`);
  const check = async (name, width) => {
    await page.screenshot({ path: info.outputPath(`${name}-${width}.png`) });
    expect(await page.evaluate(() => document.documentElement.scrollWidth)).toBeLessThanOrEqual(width);
    const { violations } = await new AxeBuilder({ page }).withTags(["wcag2a", "wcag2aa"]).analyze();
    expect(violations.flatMap(({ id, nodes }) => nodes.map(({ html }) => `${name}: ${id}: ${html}`))).toEqual([]);
  };
  for (const width of [1280, 360]) {
    await page.setViewportSize({ width, height: 720 });
    for (const name of ["hash", "list", "set", "zset", "stream"]) {
      await openCollection(page, name);
      await expect(region(page, "Elements")).toContainText("Page 1");
      await check(name, width);
    }
    await button(page, "Add entry").click();
    await check("add-entry", width);
    await submit(page, "Cancel");
  }
});
