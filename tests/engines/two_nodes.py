"""A Ray cluster of two nodes with a core each. It prints its address, and lives until its input closes."""

import sys

from ray.cluster_utils import Cluster

node = {"num_cpus": 1, "object_store_memory": 10**8}
cluster = Cluster(initialize_head=True, head_node_args=node | {"include_dashboard": False})
cluster.add_node(**node)
print(cluster.address, flush=True)
sys.stdin.read()
cluster.shutdown()
