"""What the machines offer: this one, or the nodes of the Ray that is running."""

import sys
from collections.abc import Callable
from functools import cache
from typing import Any

import psutil
import torch

from fedray.actors.cluster import connection
from fedray.actors.cluster.resources import Capacity, Machine
from fedray.core.arithmetic import computes_bfloat16

USUAL_GPU_BYTES = 16 * 2**30
NOTICE_SECONDS = 30


def live_nodes() -> dict[str, Any]:
    return {node["NodeID"]: node for node in sys.modules["ray"].nodes() if node["Alive"]}


def available() -> Capacity:
    if not connection.running():
        return Capacity([Machine.here()])
    nodes = live_nodes().values()
    machines = [
        Machine(*(int(node["Resources"].get(key, 0)) for key in ("CPU", "GPU", "memory")))
        for node in nodes
    ]
    # Open-source Ray publishes no autoscaler's limits, so only its signs can be seen. KubeRay and
    # the cluster launcher name their nodes' groups. A head without cores must be awaiting workers.
    grouped = any(node.get("Labels", {}).get("ray.io/node-group") for node in nodes)
    idle_head = not any(machine.cores for machine in machines)
    address = sys.modules["ray"].get_runtime_context().gcs_address
    return Capacity(machines, grouped or idle_head or _autoscaler_runs_here(address))


@cache
def _autoscaler_runs_here(address: str) -> bool:
    commands = (process.info["cmdline"] or () for process in psutil.process_iter(["cmdline"]))
    return any(
        f"--gcs-address={address}" in words
        and any(word.startswith("--autoscaling-config=") for word in words)
        for words in commands
    )


def await_room(actors: int, cores: int) -> None:
    """Ask for nodes until so many actors with so many cores fit."""
    util = sys.modules["ray"].util
    group = util.placement_group([{"CPU": cores}] * actors)
    try:
        while True:
            print(f"waiting for nodes for {actors} actor(s) to join the cluster", file=sys.stderr)
            if group.wait(NOTICE_SECONDS):
                return
    finally:
        util.remove_placement_group(group)


def gpu_memory() -> int:
    """The bytes of the smallest card, or of a usual one if none can be asked yet."""
    if not connection.running():
        return _memory_here() or USUAL_GPU_BYTES
    by_model = {
        node.get("Labels", {}).get("ray.io/accelerator-type"): name
        for name, node in live_nodes().items()
        if node["Resources"].get("GPU")
    }
    found = (_ask(node, _memory_here) for node in by_model.values())
    return int(min(filter(None, found), default=USUAL_GPU_BYTES))


def has_bfloat16(device: str) -> bool:
    """Whether every node that may train has instructions for it. Nodes yet to come may not."""
    if not connection.running():
        return computes_bfloat16(device)
    resource = "GPU" if device == "cuda" else "CPU"
    nodes = [name for name, node in live_nodes().items() if node["Resources"].get(resource)]
    return not available().grows and all(_ask(node, computes_bfloat16, device) for node in nodes)


def _memory_here() -> int:
    return torch.cuda.get_device_properties(0).total_memory if torch.cuda.is_available() else 0


@cache
def _ask(node: str, function: Callable[..., Any], *arguments: str) -> Any:
    ray = sys.modules["ray"]
    if node == ray.get_runtime_context().get_node_id():
        return function(*arguments)
    task = ray.remote(num_cpus=0, label_selector={"ray.io/node-id": node}, max_calls=1)
    # Ray hides the cards from a task that reserves none, unless it is told not to.
    keep_visible = {"env_vars": {"RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0"}}
    return ray.get(task(function).options(runtime_env=keep_visible).remote(*arguments))
