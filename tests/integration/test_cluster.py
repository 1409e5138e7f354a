import json
import os
import secrets
import socket
import subprocess
import sys
from pathlib import Path
from shutil import copytree, rmtree

import pytest
from support import FEDRAY, ROOT, command, set_up, tiny, wait_for
from support.tiny_transformers import text_scenario

import fedray
from fedray.actors.cluster import connection
from fedray.actors.cluster.resources import Capacity, Machine, fit
from fedray.config.scenario import Resources
from fedray.core.jobs import Order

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
    with subprocess.Popen([sys.executable, ROOT / "tests/support/two_nodes.py"], **pipes) as ray:
        address = ray.stdout.readline().strip()
        assert address.startswith("127.0.0.1:")
        arguments = ["run", "s.yaml", "--out", "out", "--address", address]
        as_job = {"RAY_JOB_CONFIG_JSON_ENV_VAR": "{}", "RAY_ADDRESS": address}
        refused = command("run", "s.yaml", "--set", "resources.actors=5", env=environment | as_job)
        assert refused.returncode == 2 and "2 nodes have 4 core(s) and 4 GPU(s)" in refused.stderr
        stranger = command(*arguments, env=environment | {"RAY_AUTH_TOKEN": secrets.token_hex(32)})
        assert stranger.returncode == 2 and "token" in stranger.stderr, stranger.stderr

        # The GPUs exist in Ray's books only.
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
    assert run.summary["model_sha256"] == fedray.run(scenario).summary["model_sha256"]


@pytest.mark.parametrize("address", ["ray://head:10001", "head", "127.0.0.1:{port}"])
def test_an_address_without_a_cluster_is_refused_at_once(address, monkeypatch):
    monkeypatch.setattr(connection, "running", lambda: False)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with pytest.raises(fedray.InputError, match=r"no (address of a head|Ray cluster answers)"):
            fedray.run(tiny(), address=address.format(port=unused.getsockname()[1]))


def test_a_run_says_what_it_waits_for(monkeypatch, capsys):
    connection.ensure_running()
    from fedray.actors import group

    monkeypatch.setattr(group, "NOTICE_SECONDS", 0.4)
    monkeypatch.setattr(group, "START_SECONDS", 1.2)
    hopeless = group.WarmActors().acquire(
        group.ActorShape(threads=999, gpu_share=0, gpu_reserved=0), 1
    )
    with pytest.raises(fedray.RunError, match=r"in vain for \d actor\(s\) with 999 core"):
        hopeless.describe()
    hopeless.kill()
    assert "waiting for Ray to start" in capsys.readouterr().err


def test_an_actor_must_fit_on_one_node_and_an_autoscaler_counts():
    head, worker = Machine(cores=16, gpus=0), Machine(cores=2, gpus=1)
    fit(resources := Resources(), Capacity([head, worker, worker]), jobs_at_once=50)
    assert (resources.actors, resources.gpus_per_actor) == (4, 0.5)
    with pytest.raises(fedray.InputError, match="asks for 1 actor"):
        fit(Resources(threads_per_actor=4), Capacity([head, worker, worker]), 50)
    growing = Capacity([head], at_most=[head, *[worker] * 4])
    fit(Resources(actors=8, gpus_per_actor=0.5), growing, 50)
    with pytest.raises(fedray.InputError, match="can grow to 24 core"):
        fit(Resources(actors=9, gpus_per_actor=0.5), growing, 50)


@pytest.mark.parametrize("exchange", ["logits", "deltas", "lora"])
def test_clients_need_no_files_of_the_drivers(zoo, exchange, monkeypatch, tmp_path):
    monkeypatch.setattr("fedray.tasks.text.pretrained.user_cache_path", lambda _: tmp_path / "node")
    scenario = text_scenario(copytree(zoo, tmp_path / "zoo"), exchange=exchange, rounds=1)
    order, setup = Order(0, 0, 0, None, None), set_up(scenario)
    server = setup.scenario.exchange.server(setup)
    build = server.clients()
    [near] = build("cpu").work([order], {0: server.version})
    rmtree(tmp_path / "zoo")
    [far] = build("cpu").work([order], {0: server.version})
    assert near.upload.tobytes() == far.upload.tobytes()
