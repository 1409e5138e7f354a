"""Loading plugin files."""

import importlib
import os
import sys
import time
from pathlib import Path

import pytest
from support import in_process, set_up, simulate, tiny
from support.plugins import SHRINK, WORKBENCH, plugged, workbench, write_files

import fedray
from fedray.config.view_reference import VIEWS, members
from fedray.monitor.summary import summarise
from fedray.runs.key import run_key
from fedray.studies.overview import summarise_study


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


USING = SHRINK.replace("FACTOR", "factor()")
LAYOUTS = {
    "a sibling": ("p.py", {"p.py": "from helper import factor" + USING}),
    "a late import": (
        "p.py",
        {"p.py": "def factor():\n import helper\n return helper.factor()" + USING},
    ),
    "a plain folder": (
        "p.py",
        {"p.py": "from lib.a import factor" + USING, "lib/a.py": "from helper import *"},
    ),
    "a package": (
        "m",
        {
            "m/__init__.py": "",
            "m/d.py": "from .a import factor" + USING,
            "m/a.py": "from helper import *",
            "m/test_d.py": "1/0",
        },
    ),
    "a package that imports itself": (
        "m",
        {
            "m/__init__.py": "from m import a\nfactor = a.factor" + USING,
            "m/a.py": "from helper import *",
        },
    ),
    "in a package": (
        "m/d.py",
        {
            "m/__init__.py": "",
            "m/d.py": "from m.a import factor" + USING,
            "m/a.py": "import helper as h\nfactor = h.factor",
        },
    ),
    "a library's name": (
        "torch.py",
        {
            "torch.py": "import torch, json\nassert torch.nn and json.dumps\nfrom helper import *"
            + USING,
            "json.py": "1/0",
        },
    ),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_files_that_a_plugin_imports_are_copied_and_count_in_the_key(layout):
    entry, files = LAYOUTS[layout]
    write_files(files | {"helper.py": "def factor(): return 0", "unrelated.py": "1/0"})
    scenario = tiny(plugins=[entry], defense=["shrink"])
    run, key = in_process.run(scenario, "run"), run_key(set_up(scenario))
    assert run.rounds.loss.nunique() == 1 and "helper" not in sys.modules
    copied = {path.name for path in (run.path / "plugins").rglob("*.py")}
    assert "helper.py" in copied and not copied & {"unrelated.py", "json.py", "test_d.py"}
    Path("unrelated.py").write_text("")
    assert run_key(set_up(scenario)) == key
    Path("helper.py").write_text("def factor(): return 1")
    assert run_key(set_up(scenario)) != key and simulate(scenario).bits == simulate(tiny()).bits


def test_an_error_in_a_helper_names_its_line():
    write_files({"p.py": "import helper", "helper.py": "\n\n1/0"})
    with pytest.raises(fedray.InputError, match=r"helper\.py:3: ZeroDivisionError"):
        set_up(tiny(plugins=["p.py"]))


def test_an_imported_plugin_that_was_edited_since_is_refused(monkeypatch):
    Path("edited.py").write_text(SHRINK.replace('"shrink"', '"test_edited"').replace("FACTOR", "1"))
    monkeypatch.syspath_prepend(Path.cwd())
    module, scenario = importlib.import_module("edited"), tiny(defense=["test_edited"])
    assert set_up(scenario).scenario.plugins == [str(Path("edited.py").resolve())]
    os.utime("edited.py", (time.time(),) * 2)
    with pytest.raises(fedray.InputError, match="was edited after edited was imported"):
        set_up(scenario)
    assert set_up(scenario | {"plugins": ["edited.py"]}).plugins
    importlib.reload(module)
    assert set_up(scenario).plugins


def test_two_plugins_may_import_each_other():
    write_files(
        {"a.py": SHRINK, "b.py": "from a import Shrink\nclass Too(Shrink): kind: str = 'too'"}
    )
    stages = set_up(tiny(plugins=["b.py", "a.py"], defense=["shrink", "too"])).scenario.defense
    assert isinstance(stages[1], type(stages[0]))


def test_a_run_goes_on_with_a_mended_plugin_only_if_told_to_and_says_so(capsys):
    scenario = plugged("((3 - context.server.round) / (3 - context.server.round))")
    with pytest.raises(ZeroDivisionError):
        in_process.run(scenario | {"checkpoint": {"every": 1}}, "run")
    broken, whole = Path("p.py").read_text(), in_process.run(plugged("1"), "whole")
    with pytest.raises(fedray.InputError, match="--changed-plugins"):
        fedray.resume("run", in_process=True)
    run = fedray.resume("run", in_process=True, changed_plugins=True)
    assert run.summary["model_sha256"] == whole.summary["model_sha256"]
    assert (run.summary["repeatable"], whole.summary["repeatable"]) == (False, True)
    assert run.summary["plugins_changed_after"] == [2]
    assert Path("run/plugins-to-round-2/0-p.py").read_text() == broken
    assert Path("run/plugins/0-p.py").read_text() == Path("p.py").read_text()
    assert "not repeatable" in capsys.readouterr().err and "not repeatable" in summarise(run)
    assert "not repeatable" in fedray.report("run").read_text()


def test_so_does_a_study():
    scenario = plugged("(3 - context.server.round - context.server.seed * 9) ** -1")
    assert not in_process.sweep(scenario | {"sweep": {"seed": [0, 1]}}, "study").complete
    plugged("1")
    with pytest.raises(fedray.InputError, match="--changed-plugins"):
        fedray.resume("study", in_process=True)
    study = fedray.resume("study", in_process=True, changed_plugins=True)
    assert study.complete and [run.summary["repeatable"] for run in study.runs] == [False, True]
    assert "not repeatable" in summarise_study(study)


@pytest.mark.parametrize(
    ("old", "new", "says"),
    [
        ("% clients", "% 2", "clients.partition: gives client 2 no row"),
        ("% clients", "/ 1e9", "clients.partition: must give each of 350 rows a whole number"),
        (
            "1 + np.arange(clients)",
            "np.nan * np.arange(clients)",
            "clients.latency: steps must give",
        ),
        ("inputs[..., 1:]]", "inputs]", "backdoor: `stamp` returned"),
        ("traffic.top_up(self.at_once)", "pass", "no job is out"),
        ("list(gradients)", "gradients[1:]", "a tensor for each of 4 parameters"),
        ('= view.state.get("scale", 1)', "= 1; view.state['f'] = print; 1", "can't restore"),
    ],
)
def test_mistakes_in_other_kinds_of_plugin_are_named(old, new, says):
    scenario = workbench()
    Path("methods.py").write_text(WORKBENCH["methods.py"].replace(old, new))
    with pytest.raises((fedray.InputError, fedray.RunError), match=says):
        simulate(scenario)


@pytest.mark.parametrize("view", VIEWS)
def test_the_reference_explains_every_field_of_a_view(view):
    listed = {name.partition("(")[0]: text for name, text in members(view)}
    assert all(listed.values())
    assert {name for name in view.__annotations__ if name[0] != "_"} <= listed.keys()
