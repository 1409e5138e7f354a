"""The client actor: any simulated client's job, on its share of a device."""

import os
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import ray
import torch

from fedray.actors.parcel import Parcel
from fedray.actors.process import describe_process, tune_process
from fedray.core.arrays import Array
from fedray.engine.jobs import ClientSide, Order, Result


class Reply(NamedTuple):
    uploads: Array
    """One matrix, which the caller owns and which so outlives the actor."""
    rest: list[tuple[Any, ...]]
    gpu_bytes: int


class ClientActor:
    def __init__(self, threads: int, gpu_share: float) -> None:
        tune_process(threads)
        self.device = "cuda" if gpu_share and torch.cuda.is_available() else "cpu"
        if self.device == "cuda":
            os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
            torch.use_deterministic_algorithms(True)
            # To Ray a fraction is only bookkeeping.
            torch.cuda.set_per_process_memory_fraction(float(gpu_share))
        self.loaded: tuple[str, ClientSide] | None = None

    def describe(self) -> dict[str, Any]:
        device = torch.cuda.get_device_name() if self.device == "cuda" else "cpu"
        return describe_process() | {"gpus": list(map(str, ray.get_gpu_ids())), "device": device}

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
    ) -> Reply:
        results = self.load(builder).work(
            [Order(*order) for order in orders], dict(zip(numbers, versions, strict=True))
        )
        rest = [(result.loss, result.state, result.report) for result in results]
        held = torch.cuda.memory_reserved() if self.device == "cuda" else 0
        return Reply(_matrix(results), rest, held)


def _matrix(results: list[Result]) -> Array:
    """Uploads that were trained together already are the rows of one matrix, in order."""
    whole = results[0].upload.base
    together = all(result.upload.base is whole for result in results)
    if isinstance(whole, np.ndarray) and together and whole.shape[:-1] == (len(results),):
        return whole
    return np.stack([result.upload for result in results])
