"""Plugins on real actors."""

import os
from pathlib import Path

import pytest
from support import ROOT, set_up, tiny
from support.plugins import SHRINK, plugged
from support.processes import command

import fedray


def test_spectral_norm_has_one_hash_on_one_and_two_actors():
    Path("own.py").write_text(
        "from torch import nn\nfrom fedray.extend import Model\n"
        "class Own(Model):\n    kind: str = 'own'\n    def build(self, task):\n"
        "        return nn.utils.spectral_norm(nn.Linear(64, 10))\n"
    )
    scenario = tiny(plugins=["own.py"], model="own")
    runs = [fedray.run(scenario, changes=[f"resources.actors={n}"]) for n in (1, 2)]
    assert runs[0].summary["model_sha256"] == runs[1].summary["model_sha256"]


def test_an_edited_plugin_reaches_warm_actors_and_is_gone_afterwards():
    assert fedray.run(plugged("1")).final == fedray.run(tiny()).final
    frozen = fedray.run(plugged("0"))
    assert frozen.rounds.loss.nunique() == 1
    assert (frozen.path / "plugins/0-p.py").read_text() == Path("p.py").read_text()
    with pytest.raises(fedray.InputError, match="unknown defense 'shrink'"):
        set_up(tiny(defense=["shrink"]))


def test_a_failing_plugin_shows_its_line_and_an_edited_one_cannot_resume():
    with pytest.raises(fedray.RunError, match=r"(?s)p\.py.*ZeroDivisionError"):
        fedray.run(plugged("(1 / (3 - context.server.round))"), "out")
    plugged("1")
    with pytest.raises(fedray.InputError, match="a plugin has changed"):
        fedray.resume("out")


def test_an_entry_point_adds_its_kinds(tmp_path):
    Path("site/mine-1.dist-info").mkdir(parents=True)
    Path("site/mine.py").write_text(SHRINK.replace("FACTOR", "0"))
    Path("site/mine-1.dist-info/METADATA").write_text("Name: mine\nVersion: 1\n")
    Path("site/mine-1.dist-info/entry_points.txt").write_text("[fedray.plugins]\nmine = mine\n")
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, [tmp_path / "site", ROOT]))}
    done = command("run", "quickstart", "--set=defense=[shrink]", "--set=rounds=2", env=environment)
    assert done.returncode == 0, done.stderr
    assert fedray.load("runs/quickstart").rounds.loss.nunique() == 1
