"""Ray: a private one that listens on loopback and contacts nobody, or the user's own cluster."""

import atexit
import logging
import os
import secrets
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from pathlib import Path
from typing import Any
from unittest.mock import patch

from fedray.actors.cluster.limits import free_memory
from fedray.actors.cluster.resources import Machine
from fedray.core.errors import InputError, RunError

# Ray reads these when it is imported, and its processes inherit them.
QUIET = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled:",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    # Or older versions warn of this default at every start.
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0",
}
# Despite its name it holds on Linux too: the node's address is 127.0.0.1, found without asking
# the network.
LOOPBACK = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
# Each call costs less without Ray's own bookkeeping, and a few small uploads come back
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
# On macOS, Ray refuses more than 2 GiB.
LARGEST_STORE = (2 if sys.platform == "darwin" else 8) * 2**30
# Ray adds some 62 characters to make socket paths, which may have 107.
LONGEST_TEMP_DIR = 25


def running() -> bool:
    return "ray" in sys.modules and bool(sys.modules["ray"].is_initialized())


def in_ray_job() -> bool:
    return "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ


def join(address: str | None) -> None:
    """Use the cluster at `address`, or the one that this process is a job of, if any."""
    if address is None and (running() or not in_ray_job()):
        return
    address = address or "auto"
    if running():
        if address not in ("auto", sys.modules["ray"].get_runtime_context().gcs_address):
            raise InputError(f"this process already uses another Ray than that at {address}.")
        return
    if address != "auto" and _reach(address).startswith("127."):
        os.environ.update(LOOPBACK)
    os.environ.update(QUIET)
    import ray

    try:
        _init(address=address)
    except (ConnectionError, RuntimeError, ray.exceptions.RayError) as error:
        reason = str(error).strip().partition("\n")[0]
        raise InputError(
            f"can't join the Ray cluster at {address}: {reason} Run this on one of its nodes, "
            "with its token in RAY_AUTH_TOKEN or ~/.ray/auth_token."
        ) from error


def _init(**options: Any) -> None:
    """Ray takes SIGTERM over, to print a native stack dump and end its daemons before the run
    has been saved. The process gets its own handler back, and its own `breakpoint()`.
    """
    import ray

    handler, debugger = signal.getsignal(signal.SIGTERM), os.environ.get("PYTHONBREAKPOINT", "")
    ray.init(logging_level=logging.ERROR, log_to_driver=False, **options)
    os.environ["PYTHONBREAKPOINT"] = debugger
    if handler is not None and threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, handler)


def _reach(address: str) -> str:
    """The peer's IP. Ray itself would retry a wrong address for minutes."""
    host, _, port = address.rpartition(":")
    if "://" in address or not port.isdecimal() or int(port) > 65_535:
        raise InputError(
            f"{address!r} is no address of a head node. Give HOST:PORT or `auto` on a node of the "
            "cluster; from elsewhere use `ray job submit`."
        )
    try:
        with socket.create_connection((host.strip("[]"), int(port)), timeout=5) as connection:
            return str(connection.getpeername()[0])
    except (OSError, UnicodeError) as error:
        raise InputError(f"no Ray cluster answers at {address}: {error}.") from error


def keep_private() -> None:
    """Call it before any Ray is started on this machine."""
    os.environ.update(QUIET | LOOPBACK | {"RAY_AUTH_MODE": "token"})
    for name, value in {"RAY_AUTH_TOKEN": secrets.token_hex(32), **TUNING}.items():
        os.environ.setdefault(name, value)
    import ray
    from ray._private import node, ray_constants, utils

    # In case the caller had imported Ray before the variables were set.
    sys.modules["ray._raylet"].Config.initialize("")
    ray_constants.ENABLE_RAY_CLUSTER = False
    ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV = False
    # Even with the dashboard off, this server would ask cloud metadata addresses where it runs.
    if not hasattr(node.Node, "start_api_server"):
        raise RuntimeError(f"fedray can't keep Ray {ray.__version__} off the network.")
    node.Node.start_api_server = lambda *_, **__: None  # type: ignore[method-assign]
    # With the packages of ray[default], a node's agent would also serve jobs and gather statistics.
    utils.get_dashboard_dependency_error = ImportError


def ensure_running(machine: Machine | None = None) -> None:
    """Start a private Ray unless this process already has one. It ends with the process."""
    if running():
        return
    keep_private()
    from ray._private.node import Node

    # It never grows and forwards no logs, so these two processes would only slow its start.
    unused = dict.fromkeys(("start_monitor", "start_log_monitor"), lambda _: None)
    parent = tempfile.gettempdir()
    scratch = tempfile.mkdtemp(
        prefix="fr", dir=parent if len(parent) <= LONGEST_TEMP_DIR else "/tmp"
    )
    machine = machine or Machine.here()
    try:
        with patch.multiple(Node, **unused):  # type: ignore[call-overload]
            _init(
                address="local",
                include_dashboard=False,
                num_cpus=machine.cores,
                num_gpus=machine.gpus,
                object_store_memory=_store_bytes(),
                _temp_dir=scratch,
            )
    except Exception as error:
        raise RunError(f"Ray did not start: {error}") from error
    finally:
        _clean_up_at_exit(scratch)


def _store_bytes() -> int:
    return max(2**27, min(LARGEST_STORE, int(0.3 * free_memory())))


def _clean_up_at_exit(scratch: str) -> None:
    ray = sys.modules["ray"]
    started = getattr(ray._private.worker._global_node, "all_processes", {})
    pids = [str(one.process.pid) for kind in started.values() for one in kind]
    command = [sys.executable, "-P", str(Path(__file__).with_name("watchdog.py")), scratch, *pids]
    watchdog = subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True)
    atexit.register(watchdog.communicate, b"end")
    atexit.register(ray.shutdown)
