"""Sends Celery tasks and collects their results for some seconds, and prints how many a second.

Usage: python celery_jobs.py HOST PORT SECONDS
"""

import subprocess
import sys
import time

from celery import Celery, group

BATCH = 200
PATIENCE_SECONDS = 60

host, port, seconds, *role = sys.argv[1:]
app = Celery("jobs", broker=f"redis://{host}:{port}", backend=f"redis://{host}:{port}")


@app.task(name="double")
def double(number: int) -> int:
    return 2 * number


def run_batch() -> None:
    results = group(double.s(number) for number in range(BATCH))().get(timeout=PATIENCE_SECONDS)
    if results != [2 * number for number in range(BATCH)]:
        sys.exit(f"wrong results: {results}")


def measure() -> float:
    run_batch()
    start, jobs = time.monotonic(), 0
    while time.monotonic() - start < float(seconds):
        run_batch()
        jobs += BATCH
    return jobs / (time.monotonic() - start)


if role:
    app.worker_main(["--quiet", "worker", "--concurrency=2", "--without-mingle", "--without-gossip"])
else:
    with subprocess.Popen([sys.executable, *sys.argv, "worker"], stdout=sys.stderr) as worker:
        try:
            print(measure())
        finally:
            worker.terminate()
