"""Sends each line of the input as a command through redis-py's cluster client, and prints a line for each.

Usage: python cluster_client.py HOST:PORT...
"""

import sys

from redis.cluster import ClusterNode, RedisCluster
from redis.exceptions import RedisClusterException, RedisError


def main() -> None:
    seeds = [ClusterNode(host, int(port)) for host, port in (seed.split(":") for seed in sys.argv[1:])]
    client = RedisCluster(startup_nodes=seeds, decode_responses=True)
    for line in sys.stdin:
        try:
            print(client.execute_command(*line.split()), flush=True)
        except (RedisError, RedisClusterException) as error:
            print(f"ERROR {error!r}", flush=True)


main()
