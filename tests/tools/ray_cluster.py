"""Runs `pipe write` on a Ray cluster of two workers, and kills one of them in the middle of a shard.

The first argument is one of the spec's files, and the others are those of the command. Ray reads its settings when
it is imported and changes the process that it runs in, so this is a program of its own.
"""

import os
import subprocess
import sys
from pathlib import Path

# This is Ray's one switch for staying on loopback. Without it, it also opens a socket to find its own address.
os.environ |= {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}

from ray._private import ray_constants
from ray._private.node import Node
from ray.cluster_utils import Cluster

# Even with no dashboard and no statistics, this server would ask the cloud's metadata service where it runs.
assert callable(Node.start_api_server) and not ray_constants.ENABLE_RAY_CLUSTER
Node.start_api_server = lambda *_, **__: None
# With a count of TPUs, Ray does not look for any, and so asks no metadata service about them.
NODE = {"resources": {"TPU": 0}, "node_ip_address": "127.0.0.1", "object_store_memory": 80 * 2**20}

photo, arguments = Path(sys.argv[1]), sys.argv[2:]
cluster = Cluster(enable_token_auth=False)
try:
    cluster.add_node(num_cpus=0, include_dashboard=False, no_monitor=True, **NODE)
    doomed = cluster.add_node(num_cpus=1, **NODE)
    # A FIFO in the photo's place holds the first worker inside its task.
    real = photo.rename("real-photo")
    os.mkfifo(photo)
    with subprocess.Popen([sys.executable, "-m", "pipeline_cli", *arguments, "--ray", cluster.address]) as command:
        with open(photo, "wb"):
            real.replace(photo)
            cluster.add_node(num_cpus=1, **NODE)
            cluster.remove_node(doomed, allow_graceful=False)
        sys.exit(command.wait(60))
finally:
    cluster.shutdown()
