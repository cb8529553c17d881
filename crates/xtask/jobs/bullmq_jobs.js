// Adds and completes BullMQ jobs for some seconds, and prints how many a second.
// Usage: node bullmq_jobs.js HOST PORT SECONDS

import { Queue, Worker } from "bullmq";

const BATCH = 500;
const CONCURRENCY = 64;

const [host, port, seconds] = process.argv.slice(2);
const connection = { host, port: Number(port) };
const queue = new Queue("jobs", { connection, defaultJobOptions: { removeOnComplete: true } });
const worker = new Worker("jobs", async (job) => job.data.number * 2, { connection, concurrency: CONCURRENCY });

/** @returns {Promise<void>} */
async function runBatch() {
  let [left, sum] = [BATCH, 0];
  const done = new Promise((resolve, reject) => {
    worker.removeAllListeners("completed").removeAllListeners("error").on("error", reject);
    worker.on("completed", (_, result) => {
      sum += result;
      if (--left === 0) resolve(undefined);
    });
  });
  await queue.addBulk(Array.from({ length: BATCH }, (_, number) => ({ name: "double", data: { number } })));
  await done;
  if (sum !== BATCH * (BATCH - 1)) throw new Error(`the results add up to ${sum}`);
}

await runBatch();
const start = performance.now();
let jobs = 0;
for (; performance.now() - start < Number(seconds) * 1000; jobs += BATCH) await runBatch();
console.log((jobs * 1000) / (performance.now() - start));
await Promise.all([worker.close(), queue.close()]);
