"""The device of tests/gpu. Unless another is named, importing this adds the pretend one."""

import os
from contextlib import contextmanager, nullcontext

import torch

from fedray.core.arithmetic import pinned_arithmetic, use_device

DEVICE = os.environ.get("FEDRAY_TEST_DEVICE", "pretend")
if DEVICE == "pretend":
    from support.pretend_device import pretending
else:
    pretending = nullcontext


@contextmanager
def on_device():
    # A GPU's convolutions otherwise round to 10 bits, too few to compare with a CPU's.
    with pretending(), pinned_arithmetic(1), torch.backends.cudnn.flags(True, allow_tf32=False):
        use_device(DEVICE)
        yield
