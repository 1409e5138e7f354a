"""The Ray side: the cluster, the parameter server, the client actors and their driver."""

import gc
import os

if "RAY_RAYLET_PID" in os.environ:
    # An actor's process, which is about to import torch and goes on to make many small records.
    gc.set_threshold(100_000)
