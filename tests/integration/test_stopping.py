"""Runs on Ray that are stopped and resumed."""

import json
import signal
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from support.processes import FEDRAY, command, wait_for
from support.runs import EVENTFUL, assert_same, stop_after, watched
from torch.backends.cpu import get_cpu_capability

import fedray
from fedray.runs import files


def alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE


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


@pytest.mark.parametrize("first_in_process", [False, True])
def test_a_run_is_resumed_in_process_after_ray_and_the_reverse(undisturbed, first_in_process):
    with pytest.raises(KeyboardInterrupt):
        watched(EVENTFUL, stop_after(50), in_process=first_in_process)
    assert fedray.load("out").status == "interrupted"
    assert_same(fedray.resume("out", in_process=not first_in_process), undisturbed)
