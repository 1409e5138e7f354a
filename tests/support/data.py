"""Where the tests find files, and reference vectors."""

import json
import os
from pathlib import Path

import pytest
import torch

ROOT = Path(__file__).parents[2]


def shared(relative):
    """A path from the FEDRAY_DATA folder; the test is skipped without it."""
    root = os.environ.get("FEDRAY_DATA")
    if not root or not (Path(root) / relative).exists():
        pytest.skip(f"needs {relative} under FEDRAY_DATA")
    return Path(root) / relative


def reference(method):
    content = json.loads(shared("../reference/aggregators.json").read_text())
    cases = [case for case in content["cases"] if case["method"] == method]
    assert cases
    return [(case, content["inputs"][case["input"]]) for case in cases]


def double(values):
    return torch.tensor(values, dtype=torch.float64)
