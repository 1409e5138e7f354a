"""The client actor: it runs any client's job and any part of an evaluation, on its device."""

import gc
import time
from collections.abc import Sequence
from typing import Any

import ray
import torch
from torch import Tensor

from fedray.actors.output import Output
from fedray.actors.process import describe_process, tune_process, yield_to_server
from fedray.actors.transport.channel import Reply
from fedray.actors.transport.local import BufferAddress, Handle, Pipe
from fedray.actors.transport.object_store import ObjectStore, PluginRef
from fedray.core.arithmetic import device_name, use_device
from fedray.core.arrays import Array
from fedray.core.devices import as_tensor, to_host
from fedray.core.jobs import EvaluationJob, ExchangeClient, Job

LARGEST_VERSION_ON_DEVICE = 2**24
"""A larger one is read from the host, a tensor at a time, so that it takes no device memory."""


class ClientActor:
    def __init__(self, threads: int, device: str, gpu_share: float) -> None:
        tune_process(threads)
        yield_to_server()
        self.output = Output("client").install()
        self.device, self.gpu_share = device, gpu_share
        self._forget()

    def describe(self) -> dict[str, Any]:
        gpus = list(map(str, ray.get_gpu_ids()))
        return describe_process() | {"gpus": gpus, "device": device_name(self.device)}

    def printed(self) -> list[str]:
        return self.output.take()

    def _forget(self) -> None:
        self.run: str | None = None
        self.exchange: ExchangeClient | None = None
        self.versions: dict[int, Tensor] = {}
        self.pipe: Pipe | None = None
        self.shared: Tensor | None = None

    def load(
        self,
        builder: PluginRef,
        node: str | None = None,
        handles: tuple[Handle, Handle] | None = None,
        address: BufferAddress | None = None,
    ) -> bool:
        """Returns whether it could open the pipe and the shared memory of a server on `node`."""
        self._forget()
        self.output.begin_run()
        gc.collect()  # Two large models need not be alive at once.
        build = ObjectStore().get(builder)
        use_device(self.device)
        if self.gpu_share:
            # To Ray a fraction of a GPU is only bookkeeping.
            torch.cuda.set_per_process_memory_fraction(float(self.gpu_share))
        self.exchange, self.run = build(self.device), builder.reference.hex()
        if handles and address and node == ray.get_runtime_context().get_node_id():
            self.pipe = Pipe.reach(*handles)
            self.shared = address.open() if self.pipe else None
        return self.pipe is not None

    def serve(self) -> None:
        """Answer on the pipe until it closes. An exception ends this Ray call as usual."""
        if (pipe := self.pipe) is not None:
            try:
                while message := pipe.receive():
                    pipe.send(self.work(*message[0], **message[1]))
            finally:
                pipe.close()

    def work(
        self,
        *arrays: Array,
        run: str,
        new: Sequence[int],
        keep: Sequence[int],
        jobs: Sequence[tuple[Any, ...]],
        trains: bool,
        slots: Sequence[int] = (),
    ) -> Reply | None:
        """None if the actor has been restarted since it was loaded.

        `arrays` are the versions with the `new` numbers. `slots` are rows of the shared memory,
        for the uploads in the order of the answers.
        """
        if self.exchange is None or run != self.run:
            return None
        began = time.perf_counter()
        self.versions = {number: self.versions[number] for number in keep} | {
            number: as_tensor(
                array, self.device if array.nbytes <= LARGEST_VERSION_ON_DEVICE else None
            )
            for number, array in zip(new, arrays, strict=True)
        }
        if trains:
            answers = self._train(self.exchange, list(map(Job._make, jobs)), slots)
        else:
            parts = list(map(EvaluationJob._make, jobs))
            places = {(job.version, job.serial): place for place, job in enumerate(parts)}
            measured = self.exchange.evaluate(parts, self.versions)
            answers = [(places[job.version, job.serial], found) for job, found in measured]
        gpu_bytes = torch.cuda.memory_reserved() if self.gpu_share else 0
        return Reply(answers, time.perf_counter() - began, gpu_bytes, self.output.take())

    def _train(
        self, exchange: ExchangeClient, jobs: list[Job], slots: Sequence[int]
    ) -> list[tuple[Any, ...]]:
        shared, out = self.shared if slots else None, None
        if shared is not None and self.device == "cpu" and slots[-1] - slots[0] + 1 == len(slots):
            out = shared[slots[0] : slots[-1] + 1]
        uploads = exchange.work(jobs, self.versions, out)
        values: Sequence[Array | None] = [None] * len(uploads)
        if out is None or uploads[0].values.data_ptr() != out.data_ptr():
            arrays = to_host([upload.values for upload in uploads])
            if shared is None:
                values = arrays
            else:
                for slot, array in zip(slots, arrays, strict=True):
                    shared.numpy()[slot] = array
        for upload in uploads:
            upload.move_state_to_host()
        places = {job.serial: place for place, job in enumerate(jobs)}
        return [
            (places[one.job.serial], own, one.loss, one.state, one.report)
            for one, own in zip(uploads, values, strict=True)
        ]
