// A cluster of real processes on loopback.

import { execFile, spawn } from "node:child_process";
import { randomInt } from "node:crypto";
import { once } from "node:events";
import { mkdtemp, rm } from "node:fs/promises";
import { connect, createServer } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { promisify } from "node:util";
import { expect } from "@playwright/test";

const BINARY = `${process.env.TARGET_DIR}/debug/ringleader`;
const HOST = "127.0.0.1";
const [HTTP_OFFSET, NVME_OFFSET, PEER_OFFSET] = [2000, 8000, 10_000];

function isFree(port) {
  return new Promise((resolve) => {
    const server = createServer().on("error", () => resolve(false));
    server.listen(port, HOST, () => server.close(() => resolve(true)));
  });
}

/** Below the ports that the system hands out, so that a node finds its own free after a restart. */
async function freePort(taken) {
  for (let tries = 0; tries < 100; tries++) {
    const port = randomInt(20_000, 22_000);
    const free = await Promise.all([0, HTTP_OFFSET, NVME_OFFSET, PEER_OFFSET].map((offset) => isFree(port + offset)));
    if (!taken.includes(port) && free.every(Boolean)) return port;
  }
  throw new Error("found no free ports");
}

class Node {
  log = "";

  constructor(name, host, port, args, env) {
    Object.assign(this, { name, host, port, args, env, url: `http://${host}:${port + HTTP_OFFSET}` });
  }

  async start() {
    const args = ["serve", "--name", this.name, "--listen", `${this.host}:${this.port}`, ...this.args];
    this.process = spawn(BINARY, args, { env: this.env, stdio: ["ignore", "ignore", "pipe"] });
    this.exit = once(this.process, "exit");
    this.process.stderr.on("data", (text) => {
      this.log += text;
    });
    await expect(() => fetch(`${this.url}/healthz`)).toPass({ timeout: 30_000 });
  }

  async kill() {
    this.process?.kill("SIGKILL");
    await this.exit;
  }

  /** Makes the node hang, until `resume`. */
  pause() {
    this.process.kill("SIGSTOP");
  }

  resume() {
    this.process.kill("SIGCONT");
  }

  /** The words of a command's reply. */
  async words(command) {
    return (await this.redis(command)).split("\r\n").filter((line) => /^[^*$]/.test(line));
  }

  /** Sends inline commands, and returns the raw replies. */
  async redis(...commands) {
    const socket = connect(this.port, this.host).end(commands.map((command) => `${command}\r\n`).join(""));
    return Buffer.concat(await socket.toArray()).toString();
  }

  /** The value's bytes, or null. `key` is percent-encoded. */
  async get(key, db = 0) {
    const response = await fetch(`${this.url}/api/v1/keys/-?key=${key}&db=${db}`);
    expect([200, 404]).toContain(response.status);
    return response.ok ? Buffer.from(await response.arrayBuffer()) : null;
  }

  async put(key, body) {
    expect((await fetch(`${this.url}/api/v1/keys/-?key=${key}`, { method: "PUT", body })).status).toBe(204);
  }

  async addRange(range) {
    const response = await fetch(`${this.url}/api/v1/ranges`, { method: "POST", body: JSON.stringify(range) });
    expect(response.status).toBe(200);
  }

  async cli(...args) {
    const { stdout } = await promisify(execFile)(BINARY, [...args, "--json", "--api", this.url], { env: this.env });
    return JSON.parse(stdout);
  }
}

export class Cluster {
  nodes = [];

  /** `members` holds each node's further arguments for `serve`. `hosts` holds loopback addresses. */
  async start({ members = [[], [], []], groups = 1, password, ports = [], hosts = [], servesVolumes } = {}) {
    this.dir = await mkdtemp(join(tmpdir(), "ringleader-"));
    while (ports.length < members.length) ports.push(await freePort(ports));
    const peers = ports.map((port, index) => `${hosts[index] ?? HOST}:${port + PEER_OFFSET}`).join(",");
    const env = password ? { RINGLEADER_PASSWORD: password } : {};
    this.nodes = members.map((args, index) => {
      const name = `n${index + 1}`;
      const nvme = servesVolumes ? [`--nvme-listen=${HOST}:${ports[index] + NVME_OFFSET}`] : [];
      const all = ["--dir", join(this.dir, name), "--join", peers, ...nvme, ...args];
      return new Node(name, hosts[index] ?? HOST, ports[index], all, env);
    });
    await Promise.all(this.nodes.map((node) => node.start()));
    await this.nodes[0].cli("init", "--groups", `${groups}`, "--replicas", `${Math.min(members.length, 3)}`);
    return this.nodes;
  }

  /** The first group's leader, then the other nodes. */
  async leaderFirst() {
    let leader;
    await expect(async () => {
      leader = (await this.nodes[0].cli("status")).groups[0].leader;
      expect(leader).not.toBeNull();
    }).toPass({ timeout: 30_000 });
    return this.nodes.toSorted((a, b) => (b.name === leader) - (a.name === leader));
  }

  async stop() {
    await Promise.all(this.nodes.map((node) => node.kill()));
    if (this.dir) await rm(this.dir, { recursive: true });
  }
}
