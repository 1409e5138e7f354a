"""A Ray cluster of two nodes on loopback."""

import json
import os
import secrets
import subprocess
import sys
from pathlib import Path

import pytest
from support import ROOT, in_process, tiny
from support.processes import FEDRAY, command, wait_for

import fedray
from fedray.actors.cluster import connection
from fedray.actors.cluster.resources import Allotment

GATE = """
import os, time
from fedray.extend import Stage

class Gate(Stage):
    '''Holds round 4 until a file appears.'''
    kind: str = "gate"
    path: str

    def adjust(self, aggregate, updates, context):
        while context.server.round == 4 and not os.path.exists(self.path):
            time.sleep(0.05)
        return aggregate
"""


def test_a_run_is_spread_over_two_nodes_and_outlives_one(tmp_path):
    clean = {key: value for key, value in os.environ.items() if not key.startswith(("RAY", "CUDA"))}
    environment = clean | connection.QUIET | connection.LOOPBACK
    environment |= {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
    Path("gate.py").write_text(GATE)
    # Uploads of over 4 MB, which lie in the store of the node that made them.
    scenario = tiny(rounds=8, model={"hidden": [1100, 1100]}, plugins=["gate.py"])
    scenario |= {"protocol": {"kind": "fedbuff", "concurrency": 8, "buffer": 4}}
    scenario |= {"defense": [{"kind": "gate", "path": str(tmp_path / "open")}]}
    Path("s.yaml").write_text(json.dumps(scenario | {"checkpoint": {"every": 1}}))

    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "env": environment}
    with subprocess.Popen(
        [sys.executable, "-P", ROOT / "tests/support/two_nodes.py"], **pipes
    ) as ray:
        address = ray.stdout.readline().strip()
        assert address.startswith("127.0.0.1:")
        arguments = ["run", "s.yaml", "--out", "out", "--address", address]
        as_job = {"RAY_JOB_CONFIG_JSON_ENV_VAR": "{}", "RAY_ADDRESS": address}
        refused = command("run", "s.yaml", "--set", "resources.actors=5", env=environment | as_job)
        assert refused.returncode == 2 and "2 nodes have 4 core(s) and 4 GPU(s)" in refused.stderr
        stranger = command(*arguments, env=environment | {"RAY_AUTH_TOKEN": secrets.token_hex(32)})
        assert stranger.returncode == 2 and "token" in stranger.stderr, stranger.stderr

        # The GPUs are only declared to Ray.
        on_gpus = ["--out", "gpus", "--set", "resources={actors: 4, gpus_per_actor: 0.25}"]
        no_cuda = command(*arguments, *on_gpus, env=environment)
        assert no_cuda.returncode == 1 and "can't use it" in no_cuda.stderr, no_cuda.stderr

        shares = "resources={actors: 4, gpus_per_actor: 0}"
        with subprocess.Popen([*FEDRAY, *arguments, "--set", shares], env=environment) as driver:
            try:
                log = Path("out/rounds.jsonl")
                wait_for(lambda: log.exists() and log.read_text().count("\n") == 3, driver)
                print(file=ray.stdin, flush=True)
            finally:
                Path("open").touch()
            assert driver.wait(240) == 0

    run, stopped = fedray.load("out"), fedray.load("gpus")
    assert (stopped.status, stopped.summary["rounds"]) == ("failed", 0)
    assert len({(actor["node"], *actor["gpus"]) for actor in stopped.summary["actors"]}) == 4
    assert len({actor["node"] for actor in run.summary["actors"]}) == 2
    telemetry = list(map(json.loads, Path("out/telemetry.jsonl").read_text().splitlines()))
    assert sum(line["actor_restarts"] for line in telemetry) == 2
    assert run.summary["model_sha256"] == in_process.run(scenario).summary["model_sha256"]


def test_a_run_says_what_it_waits_for(monkeypatch, capsys):
    connection.ensure_running()
    from fedray.actors import group

    monkeypatch.setattr(group, "NOTICE_SECONDS", 0.4)
    monkeypatch.setattr(group, "START_SECONDS", 1.2)
    too_large = group.ActorShape(threads=999, device="cpu", gpu_share=0, gpu_reserved=0)
    with pytest.raises(fedray.RunError, match=r"in vain for \d actor\(s\) with 999 core"):
        group.WarmActors().acquire(too_large, Allotment(1), server_on_gpu=False)
    assert "waiting for Ray to start" in capsys.readouterr().err
