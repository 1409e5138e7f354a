"""What plugins may keep and send: the values that a checkpoint gives back exactly."""

from collections import Counter, OrderedDict, defaultdict, deque
from typing import Any

import numpy as np
import torch

from fedray.core.arrays import State
from fedray.core.errors import RunError

SCALARS = frozenset({type(None), bool, int, float, str, bytes})
SEQUENCES = (list, tuple, set, frozenset, torch.Size)
MAPPINGS = (dict, OrderedDict, Counter)
DEFAULT_FACTORIES = (None, int, float, list, set, dict, deque)
TENSORS = (torch.Tensor, torch.nn.Parameter)


def copy_state(state: State, owner: str, deep: bool = False) -> State:
    """New containers, and if `deep` new tensors too. Refuses what a checkpoint can't hold."""
    try:
        copy: State = _copy(state, deep)
    except TypeError as error:
        raise RunError(
            f"{owner} holds {error}, which a checkpoint can't restore. Use numbers, text, "
            "tensors and arrays, in dicts, lists, tuples, sets and deques."
        ) from None
    return copy


def _copy(value: Any, deep: bool) -> Any:
    kind: Any = type(value)
    if kind in SCALARS:
        return value
    if kind in TENSORS:
        if value.layout != torch.strided or value.is_quantized or value.grad_fn is not None:
            raise TypeError("a tensor that is sparse, quantized or not detached from its graph")
        return value.detach().clone() if deep else value
    if kind is np.ndarray or isinstance(value, np.generic):
        if value.dtype.hasobject or value.dtype.names:
            raise TypeError(f"an array of type {value.dtype}")
        return value.copy() if deep else value
    if kind in SEQUENCES:
        return kind([_copy(item, deep) for item in value])
    if kind is deque:
        return deque([_copy(item, deep) for item in value], value.maxlen)
    if kind in MAPPINGS or (kind is defaultdict and value.default_factory in DEFAULT_FACTORIES):
        items = {_copy(key, deep): _copy(item, deep) for key, item in value.items()}
        return kind(*[value.default_factory] if kind is defaultdict else [], items)
    raise TypeError(
        "a defaultdict with a factory of its own" if kind is defaultdict else f"a {kind.__name__}"
    )
