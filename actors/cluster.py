"""A private Ray on this machine, which listens on loopback and contacts nobody."""

import atexit
import logging
import os
import secrets
import shutil
import sys
import tempfile

import psutil

from fedray.actors.resources import Machine

# Ray reads these when it is imported, and its processes inherit them.
SAFE_ENVIRONMENT = {
    # Despite its name it holds on Linux too: the node's address is 127.0.0.1, found without
    # asking the network.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled:",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    "RAY_AUTH_MODE": "token",
}
# Each call costs less without Ray's own bookkeeping, and a small cohort's uploads come back
# faster inside the reply than through the store.
TUNING = {
    "RAY_enable_metrics_collection": "0",
    "RAY_enable_timeline": "0",
    "RAY_event_stats": "0",
    "RAY_task_events_report_interval_ms": "0",
    "RAY_free_objects_period_milliseconds": "0",
    "RAY_max_direct_call_object_size": str(4 * 2**20),
    "RAY_worker_niceness": "0",
}
LARGEST_STORE = 8 * 2**30
# Ray adds some 62 characters to make socket paths, which may have 107.
LONGEST_TEMP_DIR = 25


def running() -> bool:
    return "ray" in sys.modules and bool(sys.modules["ray"].is_initialized())


def available() -> Machine:
    """What a run can count on: this machine, or the Ray that is already running."""
    if not running():
        return Machine.here()
    total = sys.modules["ray"].cluster_resources()
    return Machine(int(total.get("CPU", 0)), int(total.get("GPU", 0)))


def ensure_running(machine: Machine | None = None) -> None:
    """Start Ray unless this process already has one. It ends with the process."""
    if running():
        return
    os.environ.update(SAFE_ENVIRONMENT)
    for name, value in {"RAY_AUTH_TOKEN": secrets.token_hex(32), **TUNING}.items():
        os.environ.setdefault(name, value)
    import ray
    from ray._private import node, ray_constants

    # In case the caller had imported Ray before the variables were set.
    ray_constants.ENABLE_RAY_CLUSTER = False
    ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV = False
    # Even with the dashboard off, this server would ask cloud metadata addresses where it runs.
    if not hasattr(node.Node, "start_api_server"):
        raise RuntimeError(f"fedray can't keep Ray {ray.__version__} off the network.")
    node.Node.start_api_server = lambda *_, **__: None  # type: ignore[method-assign]

    parent = tempfile.gettempdir()
    scratch = tempfile.mkdtemp(
        prefix="fr", dir=parent if len(parent) <= LONGEST_TEMP_DIR else "/tmp"
    )
    atexit.register(_stop, scratch)
    machine = machine or Machine.here()
    ray.init(
        address="local",
        include_dashboard=False,
        num_cpus=machine.cores,
        num_gpus=machine.gpus,
        object_store_memory=_store_bytes(),
        logging_level=logging.ERROR,
        log_to_driver=False,
        _temp_dir=scratch,
    )


def _store_bytes() -> int:
    return max(2**27, min(LARGEST_STORE, int(0.3 * psutil.virtual_memory().available)))


def _stop(scratch: str) -> None:
    sys.modules["ray"].shutdown()
    shutil.rmtree(scratch, ignore_errors=True)
