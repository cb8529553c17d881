import { button, expect, ONE_NODE, signIn, test } from "./support.js";

const PASSWORD = "open-sesame";

function signInPage(page) {
  return page.getByRole("heading", { name: "Sign in" });
}

async function enter(page, url, user = "default", password = PASSWORD) {
  if (url) await page.goto(url);
  await signIn(page, user, password);
  await expect(button(page, "Sign out")).toBeVisible();
}

test("a login stays ended when its user comes back", async ({ page, cluster }) => {
  const [node] = await cluster.start({ ...ONE_NODE, password: PASSWORD });
  const create = "ACL SETUSER ann reset on >pw ~* +@all";
  await node.redis(`AUTH ${PASSWORD}`, create);
  for (const ending of ["ACL SETUSER ann off", "ACL DELUSER ann", "ACL SETUSER ann <pw >another"]) {
    await enter(page, node.url, "ann", "pw");
    await page.goto("about:blank");
    expect(await node.redis(`AUTH ${PASSWORD}`, ending, create)).not.toContain("-");
    await page.goto(node.url);
    await expect(signInPage(page)).toBeVisible();
  }
});

test("a Sign out that does not arrive says so", async ({ page, cluster }) => {
  const [node] = await cluster.start({ ...ONE_NODE, password: PASSWORD });
  await enter(page, node.url);
  await page.route("**/logout", (route) => route.abort(), { times: 1 });
  await button(page, "Sign out").click();
  await expect(page.getByRole("alert").filter({ hasText: "You are still signed in" })).toBeVisible();
  await button(page, "Sign out").click();
  await expect(signInPage(page)).toBeVisible();
});

test("Sign out leaves no login on a node of the same host, nor on one that was left", async ({ page, cluster }) => {
  const [left, second, third] = await cluster.start({ password: PASSWORD, hosts: ["127.0.0.2"] });

  await test.step("two nodes of one host", async () => {
    await enter(page, second.url);
    await enter(page, third.url);
    await button(page, "Sign out").click();
    await expect(signInPage(page)).toBeVisible();
    await page.goto(second.url);
    await expect(signInPage(page)).toBeVisible();
  });

  await test.step("a node that hung", async () => {
    await enter(page, left.url);
    await page.getByRole("link", { name: "Data" }).click();
    left.pause();
    await page.waitForURL(({ origin }) => origin !== left.url);
    await enter(page);
    await button(page, "Sign out").click();
    await expect(signInPage(page)).toBeVisible();
    left.resume();
    await page.goBack();
    await page.waitForURL(({ origin }) => origin === left.url);
    await expect(signInPage(page)).toBeVisible();
    await enter(page);
  });
});
