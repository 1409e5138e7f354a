"""Comparing nested states exactly, by type, layout and value."""

import numpy as np
import torch


def same(one, other):
    if type(one) is not type(other):
        return False
    if isinstance(one, torch.Tensor):
        forms = [(t.dtype, t.shape, t.stride(), t.requires_grad) for t in (one, other)]
        return forms[0] == forms[1] and torch.equal(one, other)
    if isinstance(one, np.ndarray):
        forms = [(a.dtype, a.shape, np.isfortran(a), a.tobytes()) for a in (one, other)]
        return forms[0] == forms[1]
    if isinstance(one, dict):
        factories = [getattr(d, "default_factory", None) for d in (one, other)]
        return factories[0] is factories[1] and same(list(one.items()), list(other.items()))
    if isinstance(one, list | tuple):
        return len(one) == len(other) and all(map(same, one, other))
    return repr(one) == repr(other)
