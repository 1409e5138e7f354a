import os
import signal

import pytest
from hypothesis import settings

from fedray.core.arithmetic import pin_arithmetic

pytest.register_assert_rewrite("support")
settings.register_profile("quick", derandomize=True, database=None, deadline=None, max_examples=25)
settings.load_profile("quick")
pin_arithmetic(threads=1)
# A shell's background jobs ignore Ctrl-C, and the commands under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

if os.environ.get("FEDRAY_DATA"):
    os.environ["FEDRAY_DATA"] = os.path.abspath(os.environ["FEDRAY_DATA"])


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def _own_token_cache(tmp_path_factory, monkeypatch):
    cache = tmp_path_factory.getbasetemp() / "cache"
    monkeypatch.setattr("fedray.tasks.next_token.corpus.user_cache_path", lambda _: cache)


@pytest.fixture(scope="session")
def zoo(tmp_path_factory):
    from support.tiny_transformers import save_all

    return save_all(tmp_path_factory.mktemp("zoo"))


@pytest.fixture(scope="session")
def hearts(tmp_path_factory):
    from support.phantoms import write_acdc, write_mnms

    root = tmp_path_factory.mktemp("hearts")
    write_acdc(root / "acdc")
    write_mnms(root / "mnms")
    return root


@pytest.fixture(scope="session")
def undisturbed(tmp_path_factory):
    """The run that killed and resumed ones must equal."""
    from support import in_process
    from support.runs import EVENTFUL

    return in_process.run(EVENTFUL, tmp_path_factory.mktemp("run"))


@pytest.fixture(scope="session")
def study(tmp_path_factory):
    from support import in_process
    from support.studies import STUDY

    return in_process.sweep(STUDY, tmp_path_factory.mktemp("study"))
