"""As a program: a Ray cluster on loopback, with a head that has no CPUs and two nodes that have one each."""

import json
import signal

from ray.cluster_utils import Cluster

if __name__ == "__main__":
    small = {"object_store_memory": 2**27, "node_ip_address": "127.0.0.1"}
    cluster = Cluster(initialize_head=True, head_node_args={"num_cpus": 0, "include_dashboard": False, **small})
    nodes = [cluster.add_node(num_cpus=1, **small) for _ in range(2)]
    raylets = [node.all_processes["raylet"][0].process.pid for node in nodes]
    print("Cluster:", json.dumps([cluster.address, raylets]), flush=True)
    signal.pause()
