"""Runs each argument, a shell command, beside a Ray cluster. Prints how many nodes ran tasks."""

import os
import subprocess
import sys
from pathlib import Path

from ray.cluster_utils import Cluster

node = {"num_cpus": 1, "object_store_memory": 100 << 20}
cluster = Cluster(initialize_head=True, head_node_args={**node, "include_dashboard": False})
try:
    cluster.add_node(**node)
    cluster.wait_for_nodes()
    for command in sys.argv[1:]:
        subprocess.run(command, shell=True, env={**os.environ, "CLUSTER": cluster.address})
    notes = Path(os.environ["SCRATCH"]).glob("ran-on-*")
    print("nodes that ran tasks:", len(list(notes)))
finally:
    cluster.shutdown()
