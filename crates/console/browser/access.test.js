import AxeBuilder from "@axe-core/playwright";
import { button, column, expect, ONE_NODE, signIn, submit, test } from "./support.js";

async function tabTo(page, target) {
  await expect(target).toBeVisible();
  for (let presses = 0; presses < 40; presses++) {
    if (await target.evaluate((element) => element === document.activeElement)) return;
    await page.keyboard.press("Tab");
  }
  throw new Error(`Tab does not reach ${target}`);
}

test("a key is added, edited and deleted with the keyboard alone", async ({ page, cluster }) => {
  const [node] = await cluster.start(ONE_NODE);
  const { keyboard } = page;
  const activate = (target) => tabTo(page, target).then(() => keyboard.press("Enter"));
  const dialog = page.getByRole("dialog");
  await page.goto(node.url);
  await activate(page.getByRole("link", { name: "Data" }));
  await activate(button(page, "Add key"));
  await keyboard.type("greeting");
  await keyboard.press("Tab");
  await keyboard.type("hello");
  await activate(button(dialog, "Save"));
  await expect(column(page, "Keys", 2)).toHaveText(["hello"]);
  await expect(button(page, "Add key")).toBeFocused();

  await tabTo(page, button(page, "greeting"));
  await node.put("greeting", "from elsewhere");
  await expect(column(page, "Keys", 2)).toHaveText(["from elsewhere"]);
  await expect(button(page, "greeting")).toBeFocused();
  await keyboard.press("Enter");
  await expect(dialog.getByRole("textbox", { name: "Value" })).toBeFocused();
  await keyboard.press("ControlOrMeta+a");
  await keyboard.type("bye");
  await activate(button(dialog, "Save"));
  await expect(column(page, "Keys", 2)).toHaveText(["bye"]);

  await activate(button(page, "Delete key greeting"));
  await expect(button(dialog, "Cancel")).toBeFocused();
  await keyboard.press("Escape");
  await activate(button(page, "Delete key greeting"));
  await activate(button(dialog, "Delete key"));
  await expect(page.getByText("There are no keys here")).toBeVisible();
});

test("a locked cluster asks for a login, and its user's rules hold", async ({ page, cluster }) => {
  const [node] = await cluster.start({ ...ONE_NODE, password: "open-sesame" });
  const reader = "ACL SETUSER reader on >only-looking ~public:* +@read";
  expect(await node.redis("AUTH open-sesame", "MSET public:1 a secret:1 b", reader)).toBe("+OK\r\n".repeat(3));
  await page.goto(`${node.url}/#data`);
  await signIn(page, "default", "guess");
  await expect(page.getByText("password is missing or wrong")).toBeVisible();
  await signIn(page, "default", "open-sesame");
  await expect(column(page, "Keys", 2)).toHaveText(["a", "b"]);

  await button(page, "Sign out").click();
  await signIn(page, "reader", "only-looking");
  await expect(column(page, "Keys", 2)).toHaveText(["a", "no access"]);
  await button(page, "Delete key public:1").click();
  await button(page, "Delete key").click();
  await expect(page.getByRole("dialog")).toContainText("NOPERM");
  await submit(page, "Cancel");
});

test("every page is accessible in light and dark, and fits a narrow window", async ({ page, cluster }, info) => {
  const observer = ["--role", "observer", "--site", "far"];
  const [node] = await cluster.start({ members: [[], [], [], observer], groups: 3 });
  await node.addRange({ prefix: "user:", from: 1, to: 20, value: "a value that is too long for a narrow window" });
  await node.cli("volume", "create", "postgres", "100GiB");
  const pages = { cluster: "Site far", ring: "Key space", data: "user:20", volumes: "postgres" };
  const looks = [
    ["light", 1280],
    ["dark", 1280],
    ["light", 360],
  ];
  for (const [colorScheme, width] of looks) {
    await page.emulateMedia({ colorScheme });
    await page.setViewportSize({ width, height: 900 });
    for (const [name, content] of Object.entries(pages)) {
      await page.goto(`${node.url}/#${name}`);
      await expect(page.getByText(content)).toBeVisible();
      await page.screenshot({ path: info.outputPath(`${name}-${colorScheme}-${width}.png`), fullPage: true });
      expect(await page.evaluate(() => document.documentElement.scrollWidth)).toBeLessThanOrEqual(width);
      const { violations } = await new AxeBuilder({ page }).withTags(["wcag2a", "wcag2aa"]).analyze();
      expect(violations.flatMap(({ id, nodes }) => nodes.map(({ html }) => `${name}: ${id}: ${html}`))).toEqual([]);
    }
  }
});
