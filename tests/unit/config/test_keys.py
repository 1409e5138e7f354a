"""The check of keys that needs no torch says just what validation says."""

import subprocess
import sys
from copy import deepcopy
from pathlib import Path

import pytest
from support import in_process, tiny
from support.plugins import plugged

from fedray import InputError
from fedray.config import keys
from fedray.config.document import Block, locating
from fedray.config.reading import as_document, bundled, read_document
from fedray.config.validation import validate
from fedray.studies.grid import expand


def blocks(node):
    inner = node.values() if isinstance(node, dict) else node if isinstance(node, list) else ()
    return [node] * isinstance(node, Block) + [one for part in inner for one in blocks(part)]


def message(check, document):
    try:
        with locating(document, "file"):
            check(document)
    except InputError as error:
        return str(error).partition("Choose from")[0]  # Other tests add kinds.


@pytest.mark.parametrize("name", bundled())
def test_each_misspelling_in_a_bundled_scenario_gets_the_same_message(name, monkeypatch):
    monkeypatch.setenv("FEDRAY_DATA", ".")
    monkeypatch.setenv("FEDRAY_DETECTOR", "detector")
    monkeypatch.setattr(keys, "source_digest", lambda: keys._outline()["source"])
    document, label = read_document(name)
    cells = expand(document, label, each_once=True) if document.get("sweep") else [({}, document)]
    for _, cell in cells:
        keys.check_keys(cell, label)
    early, cell["search"] = [], None
    for place, block in enumerate(blocks(cell)):
        for change in [{"rouns": 1}] + [{"kind": "krun"}] * ("kind" in block):
            blocks(wrong := deepcopy(cell))[place].update(change)
            early.append(message(lambda one: keys.check_keys(one, "file"), wrong))
            assert early[-1] in (None, message(validate, wrong))
    assert early.count(None) <= 1  # A block with free keys, such as `special_tokens`.


def test_a_plugins_kind_passes_and_so_does_all_if_the_outline_is_outdated(monkeypatch):
    keys.check_keys(as_document(plugged("0.5")), "")
    monkeypatch.setattr(keys, "source_digest", lambda: "another")
    keys.check_keys(as_document(tiny(defense=["added_since"])), "")


def test_a_wrong_key_is_reported_and_a_run_opened_without_torch():
    in_process.run(tiny(), "run")
    Path("s.yaml").write_text("data: digits\nsweep: {train.rl: [1, 2]}\n")
    program = """if True:
        import sys, fedray
        try:
            fedray.check("s.yaml")
        except fedray.InputError as error:
            print(error, len(fedray.load("run").rounds), "torch" in sys.modules)
    """
    printed = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert printed.startswith("s.yaml:2: train.rl: unknown key.") and printed.endswith("4 False\n")
