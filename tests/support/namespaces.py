"""Ray clusters in network namespaces of their own, from which no route leads out. It needs root."""

import json
import os
import secrets
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from fedray.actors.cluster.connection import QUIET
from support.processes import wait_for

RAY = [sys.executable, "-m", "ray.scripts.scripts"]
QUICK_TO_NOTICE = {
    "health_check_initial_delay_ms": 0,
    "health_check_period_ms": 1000,
    "health_check_timeout_ms": 3000,
    "health_check_failure_threshold": 3,
}
HEAD = "10.213.0.1:6379"


def ip(*words):
    return subprocess.run(["ip", *words], check=True, capture_output=True, text=True).stdout


def can_make_namespaces():
    if not (shutil.which("ip") and shutil.which("unshare")):
        return False
    return (
        subprocess.run(["unshare", "--net", "--mount", "true"], capture_output=True).returncode == 0
    )


@dataclass
class Host:
    name: str
    environment: dict

    def command(self, *words):
        return ["ip", "netns", "exec", self.name, *map(str, words)]

    def start(self, *words, **options):
        return subprocess.Popen(self.command(*words), env=self.environment, **options)

    def run(self, *words, timeout=600):
        options = {"env": self.environment, "capture_output": True, "text": True}
        return subprocess.run(self.command(*words), timeout=timeout, **options)

    def start_ray(self, *options, hidden=()):
        """The `hidden` folders are empty for this node, as if it had a disk of its own."""
        mounts = "".join(f'mount -t tmpfs none "{folder}" && ' for folder in hidden)
        log = Path(self.environment["HOME"], "ray.log")
        start = [
            *RAY,
            "start",
            "--block",
            "--disable-usage-stats",
            f"--object-store-memory={2**29}",
        ]
        with log.open("w") as output:
            streams = {"stdout": output, "stderr": output, "cwd": "/"}
            process = self.start(
                "sh", "-c", f'{mounts}exec "$@"', "sh", *start, *options, **streams
            )
        wait_for(lambda: "--block" in log.read_text(), process)

    def link_bytes(self):
        [link] = json.loads(ip("-n", self.name, "-j", "-s", "link", "show", "eth0"))
        return link["stats64"]["rx"]["bytes"] + link["stats64"]["tx"]["bytes"]

    def cut_off(self):
        ip("-n", self.name, "link", "set", "eth0", "down")


@contextmanager
def host(token, **variables):
    """A namespace with only loopback, and a home of its own. Its processes end with it."""
    name = f"fedray-{secrets.token_hex(4)}"
    with tempfile.TemporaryDirectory(prefix="fr", dir="/tmp", ignore_cleanup_errors=True) as home:
        Path(home, "ray_bootstrap_config.yaml").write_text("{}\n")
        environment = {
            k: v for k, v in os.environ.items() if not k.startswith(("RAY", "CUDA", "HF_"))
        }
        environment |= QUIET | {"HOME": home, "RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": token}
        ip("netns", "add", name)
        try:
            ip("-n", name, "link", "set", "lo", "up")
            yield Host(name, environment | {"RAY_TMPDIR": home} | variables)
        finally:
            while pids := ip("netns", "pids", name).split():
                for pid in pids:
                    with suppress(ProcessLookupError):
                        os.kill(int(pid), signal.SIGKILL)
            ip("netns", "delete", name)


@contextmanager
def cluster(cores, project):
    """A node for each number of `cores`, the head first. Only the head can see `project`."""
    token = secrets.token_hex(32)
    with ExitStack() as stack:
        switch, *nodes = [stack.enter_context(host(token)) for _ in range(1 + len(cores))]
        ip("-n", switch.name, "link", "add", "switch", "up", "type", "bridge")
        for number, (node, count) in enumerate(zip(nodes, cores, strict=True), 1):
            address, port = f"10.213.0.{number}", f"port{number}"
            peer = "peer", "name", "eth0", "netns", node.name
            ip(
                "-n",
                switch.name,
                "link",
                "add",
                port,
                "up",
                "master",
                "switch",
                "type",
                "veth",
                *peer,
            )
            ip("-n", node.name, "address", "add", f"{address}/24", "dev", "eth0")
            ip("-n", node.name, "link", "set", "eth0", "up")
            options = f"--node-ip-address={address}", f"--num-cpus={count}"
            if node is nodes[0]:
                config = f"--system-config={json.dumps(QUICK_TO_NOTICE)}"
                node.start_ray("--head", "--include-dashboard=false", config, *options)
            else:
                hidden = project, nodes[0].environment["HOME"]
                node.start_ray(f"--address={HEAD}", *options, hidden=hidden)
        yield nodes
