"""Whole runs through real Ray, which stays up from one test to the next."""

import hashlib
import json
import signal
import subprocess
import time
from contextlib import nullcontext, suppress
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest
from safetensors.numpy import load_file
from support import FEDRAY, attackers, command, descendants, simulate, tiny, wait_for
from torch.backends.cpu import get_cpu_capability

import fedray
from fedray import launch
from fedray.runs import files
from fedray.runs.writer import RunWriter

EVENTFUL = tiny(
    rounds=300,
    model={"hidden": [13, 5], "dropout": 0.1},
    clients={"count": 30, "partition": "dirichlet", "drop_rate": 0.1},
    train={"momentum": 0.5, "keep_optimizer": True},
    protocol={"kind": "fedbuff", "concurrency": 12, "buffer": 7},
    attackers=attackers("gaussian", rounds="10-280"),
    defense=["multi_krum", {"kind": "centered_clipping", "tau": 0.1}],
    checkpoint={"every": 45},
)


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    return fedray.run(EVENTFUL, tmp_path_factory.mktemp("run"), changes=["resources.actors=1"])


def assert_same(run, other):
    assert run.status == "finished"
    for key in ("model_sha256", "final", "detection", "updates", "rounds"):
        assert run.summary[key] == other.summary[key]
    pd.testing.assert_frame_equal(run.rounds, other.rounds, check_exact=True)
    pd.testing.assert_frame_equal(run.updates, other.updates, check_exact=True)


def watched(scenario, watch):
    """Run into `out`, calling `watch` with each report."""

    class Exporter:
        def watching(self, *_):
            return nullcontext(watch)

    Path("out").mkdir()
    writer = RunWriter(Path("out"), launch.set_up_source(scenario))
    writer.create()
    launch.execute(writer, Exporter(), show=False)


def stop_after(round_):
    def watch(progress):
        if progress.rounds[-1]["round"] > round_:
            raise KeyboardInterrupt

    return watch


def alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE


def test_the_folder_holds_what_the_engine_computed(undisturbed):
    local = simulate(EVENTFUL)
    model = undisturbed.path / "model.safetensors"
    for name, tensor in load_file(model).items():
        np.testing.assert_array_equal(tensor, local.simulation.exchange.result()[name])
    assert undisturbed.summary["model_sha256"] == hashlib.sha256(model.read_bytes()).hexdigest()
    assert undisturbed.final == local.final
    assert undisturbed.updates.norm.tolist() == local.updates.norm.tolist()
    assert undisturbed.clients.attacker_group.notna().sum() == 3
    assert np.stack(undisturbed.clients.label_counts).sum() == 1438


def test_the_stored_scenario_repeats_the_run_on_more_actors(undisturbed):
    again = fedray.run(undisturbed.path / "scenario.yaml", changes=["resources.actors=null"])
    assert_same(again, undisturbed)


def test_large_payloads_go_through_the_object_store_unchanged():
    scenario = tiny(model={"hidden": [1100, 1100]}, protocol={"kind": "fedbuff", "buffer": 3})
    assert fedray.run(scenario).final == simulate(scenario).final


def test_a_killed_client_actor_changes_nothing(undisturbed):
    killed = []

    def kill_one(progress):
        if not killed and progress.rounds[-1]["round"] > 20:
            killed.append(descendants("ClientActor")[0])
            killed[0].kill()

    watched(EVENTFUL, kill_one)
    assert killed
    assert_same(fedray.load("out"), undisturbed)


def test_clients_own_models_survive_a_killed_actor_and_a_resume():
    scenario = tiny(rounds=30, exchange="logits", protocol={"kind": "fedbuff", "buffer": 4})
    scenario |= {"checkpoint": {"every": 5}, "evaluate": {"every": 10}}

    def disturb(progress):
        if progress.rounds[-1]["round"] == 5:
            descendants("ClientActor")[0].kill()
        stop_after(15)(progress)

    with pytest.raises(KeyboardInterrupt):
        watched(scenario, disturb)
    assert_same(fedray.resume("out"), fedray.run(scenario, changes=["resources.actors=1"]))


def test_a_killed_server_fails_the_run_and_resume_finishes_it(undisturbed):
    def kill_server(_):
        for server in descendants("ParameterServer"):
            server.kill()

    with pytest.raises(fedray.RunError, match="can be resumed"):
        watched(EVENTFUL, kill_server)
    assert fedray.load("out").status == "failed"
    assert_same(fedray.resume("out"), undisturbed)


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT, signal.SIGTERM])
def test_a_stopped_command_resumes_to_the_same_bits(undisturbed, stop):
    Path("s.yaml").write_text(json.dumps(EVENTFUL))
    process = subprocess.Popen([*FEDRAY, "run", "s.yaml", "--out", "out"], stderr=subprocess.PIPE)
    log = Path("out/rounds.jsonl")
    while not log.exists() or log.read_bytes().count(b"\n") < 50:
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.01)
    with pytest.raises(fedray.InputError, match="another process"):
        fedray.resume("out")
    children = psutil.Process(process.pid).children(recursive=True)
    process.send_signal(stop)
    assert process.wait() == (-stop if stop == signal.SIGKILL else 1)
    wait_for(lambda: not any(map(alive, children)), seconds=30)
    said = [line for line in process.stderr.read().decode().splitlines() if line[:5] != "round"]
    assert said == ["Stopped. `fedray resume DIR` continues a run."] * (stop != signal.SIGKILL)

    for name in (files.ROUNDS, files.JOURNAL):
        with Path("out", name).open("ab") as torn:
            torn.write(b'{"round": 9')
    stopped = fedray.load("out")
    assert stopped.status == "interrupted" and 50 <= len(stopped.rounds) < 300
    assert len(stopped.updates) >= 7
    assert_same(fedray.resume("out"), undisturbed)


@pytest.mark.skipif(get_cpu_capability() == "DEFAULT", reason="this CPU has one instruction set")
def test_resuming_on_another_instruction_set_is_recorded_with_a_warning(undisturbed, monkeypatch):
    with pytest.raises(KeyboardInterrupt):
        watched(EVENTFUL | {"resources": {"actors": 1}}, stop_after(50))
    monkeypatch.setenv("ATEN_CPU_CAPABILITY", "default")
    [before] = undisturbed.summary["actors"]
    warning = f"a run on ['{before['device']}', 'cpu (DEFAULT)'] is not repeatable"
    assert warning in command("resume", "out").stderr
    assert [actor["device"] for actor in fedray.load("out").summary["actors"]] == ["cpu (DEFAULT)"]


def test_resume_refuses_what_would_give_another_run():
    table = "x,y\n" + "".join(f"{i},{i % 2}\n" for i in range(200))
    Path("t.csv").write_text(table)
    with pytest.raises(KeyboardInterrupt):
        watched(tiny(rounds=5000, data={"path": "t.csv", "label": "y"}), stop_after(1))
    for path, damage, says in (
        (Path("t.csv"), lambda old: old + b"7,1\n", "data has changed"),
        (Path("out/scenario.yaml"), lambda old: old.replace(b"0.05", b"0.5"), "was changed"),
    ):
        original = path.read_bytes()
        path.write_bytes(damage(original))
        with pytest.raises(fedray.InputError, match=says):
            fedray.resume("out")
        path.write_bytes(original)


@pytest.mark.parametrize(
    ("name", "damage", "says"),
    [
        (files.STATE, lambda old: old[:-20], "damaged"),
        (files.STATE, lambda old: old[:-1] + bytes([old[-1] ^ 1]), "checksum"),
        (files.ROUNDS, lambda old: b"", "lost rows"),
    ],
)
def test_resume_goes_back_past_a_damaged_checkpoint(undisturbed, name, damage, says, capsys):
    with pytest.raises(KeyboardInterrupt):
        watched(EVENTFUL, stop_after(50))
    path = Path("out", name)
    path.write_bytes(damage(path.read_bytes()))
    assert_same(fedray.resume("out"), undisturbed)
    assert says in capsys.readouterr().err


def test_a_run_is_never_overwritten(undisturbed):
    before = {path: path.read_bytes() for path in undisturbed.path.iterdir() if path.is_file()}
    with pytest.raises(fedray.InputError, match="already holds a run"):
        fedray.run(tiny(), undisturbed.path)
    assert fedray.resume(undisturbed.path).status == "finished"
    assert before == {path: path.read_bytes() for path in before}
    assert [fedray.run(tiny(name="../a b")).path.name for _ in range(2)] == ["a-b", "a-b-2"]


def test_a_diverged_run_keeps_its_last_good_state():
    run = fedray.run(tiny(rounds=50, attackers=attackers({"kind": "sign_flip", "scale": 1e15})))
    assert run.status == "diverged" and run.summary["rounds"] < 50
    assert (run.path / files.STATE).exists()
    assert all(np.isfinite(value).all() for value in load_file(run.path / files.MODEL).values())
    assert "NaN" not in (run.path / files.ROUNDS).read_text()


def test_the_quickstart_holds_and_says_so():
    done = command("run", "quickstart")
    assert done.returncode == 0, done.stderr
    assert "quickstart finished after 80 rounds" in done.stdout
    assert "round 40/80" in done.stderr and "\x1b" not in done.stderr
    assert fedray.load("runs/quickstart").final["accuracy"] > 0.9
    assert simulate("quickstart", "defense=[]").final["accuracy"] < 0.3
