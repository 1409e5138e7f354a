"""Evaluating the global model together with each client's local tensors."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from statistics import fmean

import numpy as np
from torch import nn

from fedray.core.arrays import Array, State
from fedray.core.layout import gather, local_tensors, scatter
from fedray.tasks.task import Metrics

MOST_CLIENTS_SCORED = 32


@contextmanager
def with_local(model: nn.Module, local: Array | None) -> Iterator[nn.Module]:
    if local is None:
        yield model
        return
    tensors = local_tensors(model)
    before = gather(tensors)
    scatter(tensors, local)
    try:
        yield model
    finally:
        scatter(tensors, before)


def _locals(states: Mapping[int, State]) -> list[Array]:
    """The clients' local tensors, except those that are not finite."""
    kept = (states[client].get("local") for client in sorted(states))
    return [local for local in kept if local is not None and np.isfinite(local).all()]


def mean_local(states: Mapping[int, State]) -> Array | None:
    kept = _locals(states)
    return np.mean(kept, axis=0) if kept else None


def personal_metrics(
    model: nn.Module, states: Mapping[int, State], score: Callable[[nn.Module], Metrics]
) -> Metrics:
    scores = []
    for local in _locals(states)[:MOST_CLIENTS_SCORED] if getattr(model, "personal", False) else ():
        with with_local(model, local):
            scores.append(score(model))
    if not scores:
        return score(model)
    return {name: fmean(metrics[name] for metrics in scores) for name in scores[0]}
