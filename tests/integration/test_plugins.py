import os
from pathlib import Path

import pytest
from support import command, set_up, tiny

import fedray

SHRINK = """
from fedray.extend import Stage

class Shrink(Stage):
    kind: str = "shrink"

    def adjust(self, aggregate, updates, context):
        return aggregate * FACTOR
"""


def plugged(factor, source=SHRINK):
    Path("p.py").write_text(source.replace("FACTOR", factor))
    return tiny(plugins=["p.py"], defense=["shrink"])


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
    with pytest.raises(fedray.InputError, match="or a plugin has"):
        fedray.resume("out")


@pytest.mark.parametrize(
    ("source", "says"),
    [
        ("def broken(:", "plugins.0: .*SyntaxError"),
        ("\nimport nowhere", r"p\.py:2: ModuleNotFoundError"),
        (SHRINK.replace('"shrink"', '"clip"'), "already is a defense named 'clip'"),
    ],
)
def test_a_bad_plugin_is_bad_input(source, says):
    with pytest.raises(fedray.InputError, match=says):
        set_up(plugged("1", source))


def test_a_plugins_keys_are_validated():
    with pytest.raises(fedray.InputError, match=r"defense.0.by: unknown key"):
        set_up(plugged("1"), "defense.shrink.by=2")


def test_an_entry_point_adds_its_kinds(tmp_path):
    Path("site/mine-1.dist-info").mkdir(parents=True)
    Path("site/mine.py").write_text(SHRINK.replace("FACTOR", "0"))
    Path("site/mine-1.dist-info/METADATA").write_text("Name: mine\nVersion: 1\n")
    Path("site/mine-1.dist-info/entry_points.txt").write_text("[fedray.plugins]\nmine = mine\n")
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    done = command("run", "quickstart", "--set=defense=[shrink]", "--set=rounds=2", env=environment)
    assert done.returncode == 0, done.stderr
    assert fedray.load("runs/quickstart").rounds.loss.nunique() == 1
