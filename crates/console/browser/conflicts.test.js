// Another client changes the data while a dialog is open.

import { button, expect, expectRefusal, region, submit, test } from "./support.js";

const HASH = { noun: "field", name: "Field", write: "HSET k a 1 b 2", remove: "HDEL k a", read: "HMGET k a b" };
const SET = { noun: "member", name: "Member", write: "SADD k a b", remove: "SREM k a", read: "SMISMEMBER k a b" };
const ZSET = { noun: "member", name: "Member", write: "ZADD k 1 a 2 b", remove: "ZREM k a", read: "ZMSCORE k a b" };

/** Writes the key `k` anew, and opens it. */
async function show(page, node, write) {
  await node.redis("DEL k", write, "EXPIRE k 5000");
  await page.goto("about:blank");
  await page.goto(`${node.url}/#data`);
  await button(region(page, "Keys"), "k").click();
}

test("an element that has the name is overwritten only after a warning", async ({ page, node }) => {
  for (const { noun, name, write, read } of [HASH, SET, ZSET]) {
    await show(page, node, write);
    const before = await node.words(read);
    await button(page, `Add ${noun}`).click();
    await expectRefusal(page, "Save", { [name]: "b" }, "exists already");
    await page.keyboard.press("Escape");
    await button(page, "a").click();
    await expectRefusal(page, "Save", { [name]: "b" }, "exists already");
    expect(await node.words(read)).toEqual(before);
    await submit(page, `Replace ${noun}`);
    expect(await node.words(read)).toEqual(write === SET.write ? [":0", ":1"] : ["1"]);
  }
});

test("no edit and no addition brings back a key that is gone", async ({ page, node }) => {
  for (const [write, opener, fields] of [
    [HASH.write, "a", { Value: "x" }],
    [HASH.write, "Add field", { Field: "x" }],
    [HASH.write, "Expiry", { "Expires in seconds": "" }],
    [SET.write, "a", { Member: "x" }],
    [ZSET.write, "a", { Score: "5" }],
    ["RPUSH k a", "0", { Value: "x" }],
    ["RPUSH k a", "Add element", { Value: "x" }],
    ["XADD k * f v", "Add entry", { "Field 1": "x" }],
    ["SET k v", undefined, { Value: "x" }],
  ]) {
    await show(page, node, write);
    if (opener === "Expiry") await expect(page.getByText("Expires in")).toBeVisible();
    if (opener) await button(page, opener).click();
    await expect(page.getByRole("dialog")).toBeVisible();
    await node.redis("PEXPIREAT k 1");
    await expectRefusal(page, "Save", fields, "no such key");
    expect(await node.words("EXISTS k")).toEqual([":0"]);
  }
});

test("no edit brings back an element that is gone", async ({ page, node }) => {
  for (const { name, write, remove } of [HASH, SET, ZSET]) {
    await show(page, node, write);
    await button(page, "a").click();
    await node.redis(remove);
    const before = await node.redis("DUMP k");
    await expectRefusal(page, "Save", { [name]: "c" }, "no such element");
    expect(await node.redis("DUMP k")).toBe(before);
  }
});

test("a rename keeps the value that another client wrote", async ({ page, node }) => {
  for (const [{ name, write }, change, read] of [
    [HASH, "HSET k a 7", "HMGET k a c"],
    [ZSET, "ZADD k 7 a", "ZMSCORE k a c"],
  ]) {
    await show(page, node, write);
    await button(page, "a").click();
    await node.redis(change);
    await submit(page, "Save", { [name]: "c" });
    expect(await node.words(read)).toEqual(["7"]);
    await expect(button(page, "c")).toBeVisible();
  }
});

test("what another client wrote is overwritten or deleted only after a warning", async ({ page, node }) => {
  for (const [write, opener, change, action, fields] of [
    [HASH.write, "a", "HSET k a 7", "Save", { Value: "8" }],
    [ZSET.write, "a", "ZADD k 7 a", "Save", { Score: "8" }],
    [HASH.write, "Delete field a", "HSET k a 7", "Delete field"],
    [HASH.write, "Delete key", "SET k string", "Delete key"],
    ["SET k v", undefined, "SET k theirs", "Save", { Value: "mine" }],
    ["SET k v", undefined, "SUNIONSTORE k members", "Save", { Value: "mine" }],
  ]) {
    await node.redis("SADD members m");
    await show(page, node, write);
    if (opener) await button(page, opener).click();
    await expect(page.getByRole("dialog")).toBeVisible();
    await node.redis(change);
    const theirs = await node.redis("DUMP k");
    await expectRefusal(page, action, fields, /has changed|has been replaced/);
    expect(await node.redis("DUMP k")).toBe(theirs);
    await submit(page, `${action.split(" ")[0]} anyway`);
    expect(await node.redis("DUMP k")).not.toBe(theirs);
  }
});

test("a key can be deleted while full disks refuse every condition", async ({ page, node }) => {
  const json = { kind: "invalid", error: "ERR the disk of node n1 is full; writes resume when there is room" };
  await page.route(/if_type=/, (route) => route.fulfill({ status: 400, json }));
  await show(page, node, HASH.write);
  await button(page, "Delete key").click();
  await expectRefusal(page, "Delete key", {}, "is full");
  await submit(page, "Delete anyway");
  expect(await node.words("EXISTS k")).toEqual([":0"]);
});
