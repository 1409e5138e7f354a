"""A two-node Ray on loopback with fake GPUs. It prints its address, and kills the second node when
a line comes in. It ends with its input.
"""

import os
import sys
import tempfile

from fedray.actors.cluster.connection import keep_private

QUICK_TO_NOTICE = {
    "health_check_initial_delay_ms": 0,
    "health_check_period_ms": 500,
    "health_check_failure_threshold": 3,
}

if __name__ == "__main__":
    keep_private()
    from ray.cluster_utils import Cluster

    node = {"num_cpus": 2, "num_gpus": 2, "object_store_memory": 2**28}
    with tempfile.TemporaryDirectory(prefix="fr", dir="/tmp") as scratch:
        os.environ["RAY_TMPDIR"] = scratch
        head = {"include_dashboard": False, "_system_config": QUICK_TO_NOTICE}
        cluster = Cluster(initialize_head=True, head_node_args=node | head)
        try:
            second = cluster.add_node(**node)
            print(cluster.address, flush=True)
            for _ in sys.stdin:
                cluster.remove_node(second, allow_graceful=False)
        finally:
            cluster.shutdown()
