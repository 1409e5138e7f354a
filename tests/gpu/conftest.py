"""These tests run on a pretend device, or on the one that FEDRAY_TEST_DEVICE names."""

import pytest
import torch
from support.devices import DEVICE, on_device


def pytest_configure():
    if DEVICE == "cuda" and not torch.cuda.is_available():
        raise pytest.UsageError(f"torch {torch.__version__} sees no GPU.")


@pytest.fixture
def traffic():
    """The pretend device's counts of launches, copies and waits."""
    if DEVICE != "pretend":
        pytest.skip("only the pretend device counts its traffic")
    from support.pretend_device import TRAFFIC

    with on_device():
        yield TRAFFIC
