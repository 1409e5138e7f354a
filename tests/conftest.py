import os

import pytest
from hypothesis import settings

from fedray.core.arithmetic import pin_arithmetic

settings.register_profile("quick", derandomize=True, database=None, deadline=None, max_examples=25)
settings.load_profile("quick")
pin_arithmetic(threads=1)

if os.environ.get("FEDRAY_DATA"):
    os.environ["FEDRAY_DATA"] = os.path.abspath(os.environ["FEDRAY_DATA"])


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def zoo(tmp_path_factory):
    from tiny_transformers import save_all

    return save_all(tmp_path_factory.mktemp("zoo"))
