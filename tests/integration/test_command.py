"""The `fedray` command in a process of its own."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from support import attackers, in_process, set_up, simulate, tiny
from support.plugins import SHRINK, plugged
from support.processes import command

import fedray


def test_the_quickstart_withstands_its_attack_and_prints_its_progress():
    done = command("run", "quickstart")
    assert done.returncode == 0, done.stderr
    assert "quickstart finished after 80 rounds" in done.stdout
    assert "round 40/80" in done.stderr and "\x1b" not in done.stderr
    assert fedray.load("runs/quickstart").final["accuracy"] > 0.9
    assert simulate("quickstart", "defense=[]").final["accuracy"] < 0.3


def test_the_shadow_command_makes_a_detector_that_refuses_its_own_runs():
    train = {"report_losses": True, "lr": 0.3}
    run = tiny(rounds=20, train=train, attackers=attackers("label_flip", rounds="10-"))
    in_process.sweep(run | {"sweep": {"seed": [1, 2]}}, "shadow")
    assert "from 2 runs" in command("detector", "shadow", "--out", "d.safetensors").stdout
    with pytest.raises(fedray.InputError, match="exists already"):
        fedray.train_detector("shadow", "d.safetensors")
    run["defense"] = [{"kind": "k_fedshield", "detector": "d.safetensors"}]
    with pytest.raises(fedray.InputError, match="learned this run's labels"):
        set_up(run, "seed=2")
    assert in_process.run(run).summary["detection"]["recall"] > 0.6


def test_the_command_says_it_in_one_line():
    Path("own.py").write_text(
        "from torch import nn\nfrom fedray.extend import Model\nclass Own(Model):\n"
        "    kind: str = 'own'\n    def build(self, task):\n        return nn.LSTM(64, 10)\n"
    )
    Path("s.yaml").write_text("plugins: [own.py]\ndata: digits\nmodel: own\n")
    done = command("check", "s.yaml")
    assert done.returncode == 2 and done.stderr.count("\n") == 1
    assert "s.yaml:3: model: returned a tuple" in done.stderr


def test_a_run_in_process_shows_a_plugins_print_and_imports_no_ray():
    report = "(print('round', context.server.round) or 1)"
    Path("s.yaml").write_text(json.dumps(plugged(report)))
    done = command(
        "run", "s.yaml", "--in-process", env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.startswith("round 1\nround 2\nround 3\nround 4\n")
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "torch" in imported and "ray" not in imported


def test_a_run_in_process_stops_at_a_plugins_breakpoint():
    stopping = SHRINK.replace("        return", "        breakpoint()\n        return")
    Path("s.yaml").write_text(json.dumps(plugged("1", stopping) | {"rounds": 1}))
    environment = os.environ | {"PYTHONBREAKPOINT": "pdb.set_trace"}
    typed = "p updates.rows.shape\ncontinue\n"
    done = command("run", "s.yaml", "--in-process", input=typed, env=environment)
    assert done.returncode == 0, done.stderr
    assert "(Pdb) torch.Size([6, 910])" in done.stdout
    assert fedray.load("runs/s").status == "finished"


@pytest.mark.skipif(not torch.backends.mkl.is_available(), reason="needs torch with MKL")
def test_a_run_in_process_is_refused_after_a_product_that_came_before_fedray():
    script = "import torch; torch.ones(64, 64) @ torch.ones(64, 64); import fedray; "
    script += "fedray.run({'data': 'digits', 'rounds': 1}, in_process=True)"
    bare = {name: value for name, value in os.environ.items() if name != "MKL_CBWR"}
    done = subprocess.run([sys.executable, "-c", script], env=bare, capture_output=True, text=True)
    assert done.returncode == 1 and "Import fedray first" in done.stderr


def test_the_command_gives_one_message_and_code_2():
    Path("s.yaml").write_text("data: digits\nronds: 3")
    done = command("run", "s.yaml", "--out", "out")
    assert (done.returncode, done.stdout) == (2, "")
    assert done.stderr == "error: s.yaml:2: ronds: unknown key. Did you mean 'rounds'?\n"
    assert not Path("out").exists()


def test_list_shows_parameters():
    assert "bound: 1.0  The largest norm" in command("list", "defenses").stdout
