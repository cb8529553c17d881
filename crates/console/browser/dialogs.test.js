// A dialog acts only on a press that was meant for it, and sends nothing once it is closed.

import { button, expect, expectRefusal, press, recordChanges, submit, test } from "./support.js";

async function middleOf(locator) {
  const { x, y, width, height } = await locator.boundingBox();
  return [x + width / 2, y + height / 2];
}

/** Stops the page's timers, so that a slow machine can't stretch a double press into two presses. */
async function withinOneMoment(page, act) {
  await page.clock.pauseAt((await page.evaluate(() => Date.now())) + 1000);
  await act();
  await page.clock.resume();
}

test("saving twice does not replace a key, and only Replace does", async ({ page, node }) => {
  await node.redis("HSET k field value");
  await page.goto(`${node.url}/#data`);
  await button(page, "Add key").click();
  await expectRefusal(page, "Save", { Key: "k", Value: "new" }, "exists already");
  await button(page, "Save").dblclick({ delay: 100 });
  await expectRefusal(page, "Save", {}, "exists already");
  await page.getByLabel("Key", { exact: true }).fill("other");
  await expect(button(page, "Replace key")).toBeHidden();
  await expectRefusal(page, "Save", { Key: "k" }, "exists already");
  expect(await node.words("HGETALL k")).toEqual(["field", "value"]);
  await submit(page, "Replace key");
  expect(`${await node.get("k")}`).toBe("new");
});

test.describe("on a phone", () => {
  test.use({ hasTouch: true, viewport: { width: 390, height: 700 } });

  test("the second tap of a double tap answers no question", async ({ page, node }) => {
    await node.cli("volume", "create", "tapped", "1GiB");
    await node.redis("SET k v", "HSET h f v");
    await page.clock.install();
    const changes = recordChanges(page);
    for (const [place, opener, action] of [
      ["volumes", "Delete tapped", "Delete volume"],
      ["data", "Delete key k", "Delete key"],
      ["data", "Add range", "Write keys"],
      ["data?key=h", "Delete field f", "Delete field"],
      ["ring", "Add group", "Add group"],
    ]) {
      await page.goto(`${node.url}/#${place}`);
      await expect(button(page, opener)).toBeVisible();
      const dialog = page.getByRole("dialog");
      await withinOneMoment(page, async () => {
        await button(page, opener).tap();
        // Wherever the layout puts the buttons, they may be under the finger.
        for (const name of [action, "Cancel"]) await page.touchscreen.tap(...(await middleOf(button(dialog, name))));
      });
      await button(dialog, "Cancel").tap();
      await expect(dialog).toBeHidden();
    }
    expect(changes).toEqual([]);
  });
});

test("a double or held Enter submits no dialog that it opened", async ({ page, node }) => {
  await page.clock.install();
  await page.goto(`${node.url}/#data`);
  const changes = recordChanges(page);
  await button(page, "Add range").focus();
  await withinOneMoment(page, async () => {
    await page.keyboard.press("Enter");
    await page.keyboard.down("Enter");
  });
  await button(page, "Write keys").click({ trial: true });
  await page.keyboard.down("Enter");
  await page.keyboard.up("Enter");
  expect(changes).toEqual([]);
  await page.keyboard.press("Enter");
  await expect(page.getByText("100 keys written")).toBeVisible();
});

test("Cancel on a slow link takes the request back, and nothing follows it", async ({ page, node }) => {
  // It holds every change for good.
  await page.route("**/api/v1/**", (route) => route.request().method() === "GET" && route.continue());
  const changes = recordChanges(page);
  for (const [place, opener, action, fields, notice] of [
    ["ring", "Add partition", "Add partition", { Point: "1" }, "may have taken effect"],
    ["data", "Add range", "Write keys", { To: "50000" }, "0 keys written, and perhaps up to 10,000 more"],
  ]) {
    await page.goto(`${node.url}/#${place}`);
    await button(page, opener).click();
    if (place === "ring") await page.getByLabel("Owner").selectOption("A new group");
    await press(page, action, fields);
    await submit(page, "Cancel");
    await expect(page.getByRole("alert").filter({ hasText: "Cancelled" })).toContainText(notice);
    await expect.poll(() => changes.map((request) => request.failure()?.errorText)).toEqual(["net::ERR_ABORTED"]);
    changes.length = 0;
  }
});
