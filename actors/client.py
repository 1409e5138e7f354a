"""The client actor: any simulated client's job, on its share of a device."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np
import ray
import torch

from fedray.actors.parcel import Parcel
from fedray.actors.process import tune_process
from fedray.core.arrays import Array
from fedray.engine.jobs import ClientSide, Order, Result


class ClientActor:
    def __init__(self, threads: int) -> None:
        tune_process(threads)
        self.device = "cuda" if ray.get_gpu_ids() else "cpu"
        if self.device == "cuda":
            os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
            torch.use_deterministic_algorithms(True)
        self.loaded: tuple[str, ClientSide] | None = None

    def describe(self) -> dict[str, Any]:
        return {"pid": os.getpid(), "gpus": [str(gpu) for gpu in ray.get_gpu_ids()]}

    def load(self, builder: Parcel) -> ClientSide:
        """Each call names its run, so a restarted actor needs no telling."""
        if self.loaded is None or self.loaded[0] != builder.reference.hex():
            self.loaded = None
            self.loaded = builder.reference.hex(), builder.open()(self.device)
        return self.loaded[1]

    def warm_up(self, builder: Parcel) -> None:
        self.load(builder)

    def work(
        self,
        builder: Parcel,
        orders: Sequence[tuple[Any, ...]],
        numbers: Sequence[int],
        *versions: Array,
    ) -> tuple[Array, list[tuple[Any, ...]]]:
        """One matrix of uploads, which the caller owns and which so outlives this actor."""
        results = self.load(builder).work(
            [Order(*order) for order in orders], dict(zip(numbers, versions, strict=True))
        )
        return _matrix(results), [(result.loss, result.state, result.report) for result in results]


def _matrix(results: list[Result]) -> Array:
    """Uploads that were trained together already are the rows of one matrix, in order."""
    whole = results[0].upload.base
    together = all(result.upload.base is whole for result in results)
    if isinstance(whole, np.ndarray) and together and whole.shape[:-1] == (len(results),):
        return whole
    return np.stack([result.upload for result in results])
