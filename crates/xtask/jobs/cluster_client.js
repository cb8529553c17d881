// Sends each line of the input as a command through ioredis's cluster client, and prints a line for each.
// Usage: node cluster_client.js 5|6 HOST:PORT...

import { createInterface } from "node:readline";
import { Cluster } from "ioredis";
import { Cluster as Cluster5 } from "ioredis5";

const [version, ...seeds] = process.argv.slice(2);
const client = version === "5" ? new Cluster5(seeds) : new Cluster(seeds);
client.on("error", (error) => console.error(String(error)));
for await (const line of createInterface(process.stdin)) {
  const [command, ...words] = line.split(" ");
  console.log(await client.call(command, words).catch((error) => `ERROR ${error}`));
}
client.disconnect();
