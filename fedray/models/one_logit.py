"""A model for two classes may return one logit z, which stands for the pair (0, z).

The pair's cross-entropy is the binary cross-entropy of z.
"""

from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, nn

from fedray.core.errors import InputError
from fedray.tasks.task import TRIAL_ROWS, Task

RETURNED = "_fedray_returned"


def allow_one_logit(model: nn.Module, task: Task) -> None:
    if not task.classifies or len(task.classes) != 2:
        return
    inputs, _ = task.trial_batch()
    try:
        with torch.random.fork_rng(devices=[]):
            outputs = deepcopy(model).eval()(inputs)
    except Exception:
        return  # The check of the model reports it.
    if isinstance(outputs, Tensor) and outputs.shape in ((TRIAL_ROWS,), (TRIAL_ROWS, 1)):
        node = outputs.grad_fn
        while node is not None and node.name().startswith(("Squeeze", "View", "Select", "Unsafe")):
            node = node.next_functions[0][0]
        if node is not None and node.name().startswith("Sigmoid"):
            raise InputError("ends in a sigmoid. Leave that out, and return the logit.")
        model.register_forward_hook(_as_pair)


def _as_pair(_model: nn.Module, _inputs: Any, outputs: Tensor) -> Tensor:
    pair = nn.functional.pad(outputs.reshape(-1, 1), (1, 0))
    setattr(pair, RETURNED, outputs)
    return pair


def as_returned(outputs: Tensor) -> Tensor:
    """The outputs as the model's own code returned them."""
    returned: Tensor = getattr(outputs, RETURNED, outputs)
    return returned
