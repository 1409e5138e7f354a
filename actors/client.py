"""The client actor: it runs any simulated client's job, on its share of a device."""

import gc
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import ray
import torch

from fedray.actors.process import describe_process, tune_process
from fedray.actors.transport.local import BufferAddress, Handle, Pipe
from fedray.actors.transport.object_store import PluginRef
from fedray.core.arithmetic import device_name, training_device
from fedray.core.arrays import Array
from fedray.core.jobs import ExchangeClient, Job

Reply = tuple[dict[int, tuple[Any, ...]], int]
"""By each job's serial number, the upload's values (None if they lie in the shared buffer), loss,
state and report; and the GPU memory in use. The caller owns a reply, so it outlives the actor."""


class ClientActor:
    def __init__(self, threads: int, gpu_share: float) -> None:
        tune_process(threads)
        self.gpu_share = gpu_share
        self._forget()

    def describe(self) -> dict[str, Any]:
        gpus = list(map(str, ray.get_gpu_ids()))
        return describe_process() | {"gpus": gpus, "device": device_name(bool(self.gpu_share))}

    def _forget(self) -> None:
        self.run: str | None = None
        self.exchange: ExchangeClient | None = None
        self.versions: dict[int, Array] = {}
        self.pipe: Pipe | None = None
        self.buffers: dict[BufferAddress, Array] = {}

    def load(self, builder: PluginRef, node: str, handles: tuple[Handle, Handle] | None) -> bool:
        """Returns whether it can use the local transport."""
        device = training_device(bool(self.gpu_share))
        if self.gpu_share:
            # To Ray a fraction of a GPU is only bookkeeping.
            torch.cuda.set_per_process_memory_fraction(float(self.gpu_share))
        self._forget()
        gc.collect()  # Two large models need not be alive at once.
        self.exchange, self.run = builder.open()(device), builder.reference.hex()
        if handles and node == ray.get_runtime_context().get_node_id():
            self.pipe = Pipe.reach(*handles)
        return self.pipe is not None

    def serve(self) -> None:
        """Answer on the pipe until it closes. An exception ends this Ray call as usual."""
        if (pipe := self.pipe) is not None:
            try:
                while arguments := pipe.receive():
                    pipe.send(self.work(**arguments))
            finally:
                pipe.close()

    def work(
        self,
        *stored: Array,
        run: str,
        jobs: Sequence[tuple[Any, ...]],
        numbers: Sequence[int],
        inline: Mapping[int, Array],
        keep: Sequence[int],
        address: BufferAddress | None,
        slots: Mapping[int, int],
    ) -> Reply | None:
        """None if the actor has been restarted since it was loaded.

        Model versions come through the object store (`stored`, with their `numbers`) or `inline`,
        or are among those that it was told to `keep`. `slots` are rows of the shared buffer.
        """
        if self.exchange is None or run != self.run:
            return None
        kept = {number: self.versions[number] for number in keep}
        self.versions = kept | dict(inline) | dict(zip(numbers, stored, strict=True))
        shared, rows, out = self._shared(address), [*slots.values()], None
        if shared is not None and rows[-1] - rows[0] + 1 == len(rows):
            out = shared[rows[0] : rows[-1] + 1]
        uploads = self.exchange.work(list(map(Job._make, jobs)), self.versions, out)
        if shared is not None and not np.may_share_memory(shared, uploads[0].values):
            for upload in uploads:
                shared[slots[upload.job.serial]] = upload.values
        answers = {
            one.job.serial: (None if slots else one.values, one.loss, one.state, one.report)
            for one in uploads
        }
        return answers, torch.cuda.memory_reserved() if self.gpu_share else 0

    def _shared(self, address: BufferAddress | None) -> Array | None:
        if address is not None and address not in self.buffers:
            self.buffers = {address: address.open()}
        return None if address is None else self.buffers[address]
