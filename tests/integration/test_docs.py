"""The manual's examples run, and what is generated is current."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
from support import ROOT, shared, simulate
from support.processes import command

import fedray
from fedray import launch
from fedray.config.reading import bundled, read_document
from fedray.engine.prepare import TaskCache
from fedray.monitor.plan import describe_plan
from fedray.papers.k_fedshield.detector import Detector
from fedray.studies.grid import expand


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


@pytest.mark.parametrize("text", blocks("docs/adversaries.md", "yaml"), ids=lambda _: "")
def test_each_adversary_in_the_guide_acts(text):
    Path("s.yaml").write_text(text)
    outcome = simulate("s.yaml")
    groups = outcome.simulation.scenario.attackers
    written = {"+".join(a.kind for a in e.attack) for group in groups for e in group.schedule}
    assert set(outcome.updates.attack.dropna()) == written


def test_the_pytorch_guide_runs_on_real_actors():
    for source in (*blocks("docs/pytorch.md", "python"), *blocks("docs/pytorch.md", "yaml")):
        Path(source.split()[1]).write_text(source)
    final = fedray.run("mine.yaml").final
    assert final["macro_f1"] > 0.7 and final == simulate("mine.yaml").final


def test_the_plugin_guide_runs_on_real_actors():
    for source in blocks("docs/plugins.md", "python"):
        Path(source.split()[1]).write_text(source)
    defense, spirals, others = blocks("docs/plugins.md", "yaml")
    Path("defense.yaml").write_text(defense)
    Path("spirals.yaml").write_text(spirals)

    run = fedray.run("defense.yaml")
    assert run.summary["detection"]["recall"] > 0.9 and run.final["accuracy"] > 0.9
    assert simulate("defense.yaml", restart_every=30).final == run.final
    run = fedray.run("spirals.yaml")
    assert set(run.updates.attack.dropna()) == {"roll"} and run.final["accuracy"] > 0.6
    Path("others.yaml").write_text(others)
    assert fedray.run("others.yaml").final["accuracy"] > 0.7
    listing = command("list", "defenses", "--plugin", "norm_outliers.py").stdout
    assert "factor: 3.0  How many times" in listing


@pytest.mark.parametrize(
    ("module", "file"),
    [("reference", "docs/reference.md"), ("key_outline", "fedray/config/keys.json")],
)
def test_what_is_generated_from_the_kinds_is_current(module, file):
    generate = [sys.executable, "-m", f"fedray.config.{module}"]
    printed = subprocess.run(generate, capture_output=True, text=True, check=True).stdout
    assert printed == (ROOT / file).read_text(), "run `make reference`"


@pytest.mark.parametrize("name", [name for name in bundled() if name != "papers/offsite-kogpt2"])
def test_bundled_scenarios_pass_check(name, monkeypatch):
    document, _ = read_document(name)
    if document["data"]["kind"] != "digits":
        shared("")
    Path("detector").write_bytes(Detector({}, []).to_bytes())
    monkeypatch.setenv("FEDRAY_DETECTOR", str(Path("detector").absolute()))
    one_seed = ["sweep.seed=[0]"] * bool((document.get("sweep") or {}).get("seed"))
    try:
        if name.startswith("papers/") and "search" not in document:
            # Their models are large, so each value of each axis is checked in one cell only.
            load = TaskCache()
            for _, cell in expand(document, name, each_once=True):
                assert "is ready to run" in describe_plan(launch.set_up(cell, name, load))
        else:
            assert "is ready to run" in fedray.check(name, changes=one_seed, timed=False)
    except fedray.InputError as error:
        if "can't be had from the hub" not in str(error):
            raise
        pytest.skip("needs a model from the Hugging Face hub")


def test_the_python_and_study_examples_run():
    exec(blocks("docs/scenarios.md", "python")[0], {})
    Path("study.yaml").write_text(blocks("docs/studies.md", "yaml")[0])
    assert "A study of 8 cells" in fedray.check("study.yaml")
    Path("bank.csv").write_text("x,y\n" + "".join(f"{i},{i % 2}\n" for i in range(200)))
    Path("bank.yaml").write_text(blocks("docs/scenarios.md", "yaml")[0])
    assert "rounds 20-60: sign_flip" in fedray.check("bank.yaml")


def test_the_audit_and_client_examples_pass_check():
    for text, changes, says in (
        (blocks("docs/audit.md", "yaml")[0], ["audit={}"], "1 audit(s)"),
        (blocks("docs/scenarios.md", "yaml")[1], [], "180 validation"),
        (blocks("docs/scenarios.md", "yaml")[2], [], "daily(day=3600.0)"),
    ):
        Path("s.yaml").write_text(text)
        assert says in fedray.check("s.yaml", changes=changes)


def test_the_search_and_privacy_examples_pass_check():
    texts = blocks("docs/search.md", "yaml") + blocks("docs/privacy.md", "yaml")
    for text, says in zip(texts, ("lowest balanced", "highest accuracy", "at delta"), strict=True):
        Path("s.yaml").write_text(text)
        assert says in fedray.check("s.yaml")
