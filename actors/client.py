"""The client actor: any simulated client's job, on its share of a device."""

import gc
import os
from typing import Any, NamedTuple

import numpy as np
import ray
import torch

from fedray.actors.landing import Address
from fedray.actors.transport.local import Handle, Line
from fedray.actors.transport.object_store import PluginRef
from fedray.actors.process import describe_process, tune_process
from fedray.core.arrays import Array
from fedray.core.errors import RunError
from fedray.core.jobs import ExchangeClient, Order


class Call(NamedTuple):
    run: str
    orders: list[tuple[Any, ...]]
    keep: list[int]
    """The versions that it holds and will need again."""
    inline: dict[int, Array]
    stored: list[int]
    """The numbers of the versions that come through the store, as further arguments."""
    landing: Address | None
    slots: list[int]


class Reply(NamedTuple):
    uploads: Array | None
    """None if they lie in the landing. The caller owns them, so they outlive the actor."""
    losses: list[float]
    extras: dict[int, tuple[Any, Any]]
    """States and reports, by place."""
    gpu_bytes: int


class ClientActor:
    def __init__(self, threads: int, gpu_share: float) -> None:
        tune_process(threads)
        self.given_gpu = bool(gpu_share)
        self.device = "cuda" if gpu_share and torch.cuda.is_available() else "cpu"
        if self.device == "cuda":
            os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
            torch.use_deterministic_algorithms(True)
            # To Ray a fraction is only bookkeeping.
            torch.cuda.set_per_process_memory_fraction(float(gpu_share))
        self._forget()

    def describe(self) -> dict[str, Any]:
        # Another instruction set rounds otherwise, and training makes whole points of that.
        cpu = f"cpu ({torch.backends.cpu.get_cpu_capability()})"
        device = torch.cuda.get_device_name() if self.device == "cuda" else cpu
        return describe_process() | {"gpus": list(map(str, ray.get_gpu_ids())), "device": device}

    def _forget(self) -> None:
        self.run: str | None = None
        self.side: ExchangeClient | None = None
        self.versions: dict[int, Array] = {}
        self.line: Line | None = None
        self.landing: dict[Address, Array] = {}

    def load(self, builder: PluginRef, node: str, handles: tuple[Handle, Handle] | None) -> bool:
        """Returns whether it is near enough to the server to open its files."""
        if self.given_gpu and self.device != "cuda":
            raise RunError(
                f"Ray gave an actor GPU {', '.join(map(str, ray.get_gpu_ids()))}, but torch "
                f"{torch.__version__} can't use it. Check that node's driver and its build of "
                "torch, or ask for CPUs with `resources: {gpus_per_actor: 0}` in a new run."
            )
        self._forget()
        gc.collect()  # Two large models need not be alive at once.
        self.side, self.run = builder.open()(self.device), builder.reference.hex()
        if handles and node == ray.get_runtime_context().get_node_id():
            self.line = Line.reach(*handles)
        return self.line is not None

    def serve(self) -> None:
        if (line := self.line) is not None:
            try:
                while call := line.receive():
                    line.send(self.work(call))
            finally:
                line.close()

    def work(self, call: Call, *stored: Array) -> Reply | None:
        """None if it has been restarted since it was loaded."""
        if self.side is None or call.run != self.run:
            return None
        kept = {number: self.versions[number] for number in call.keep}
        self.versions = kept | call.inline | dict(zip(call.stored, stored, strict=True))
        shared, slots, out = self._shared(call.landing), call.slots, None
        if shared is not None and slots[-1] - slots[0] + 1 == len(slots):
            out = shared[slots[0] : slots[-1] + 1]
        results = self.side.work(list(map(Order._make, call.orders)), self.versions, out)

        uploads = np.stack([result.upload for result in results]) if shared is None else None
        if shared is not None and not np.may_share_memory(shared, results[0].upload):
            for slot, result in zip(slots, results, strict=True):
                shared[slot] = result.upload
        extras = {
            place: (result.state, result.report)
            for place, result in enumerate(results)
            if result.state is not None or result.report is not None
        }
        held = torch.cuda.memory_reserved() if self.device == "cuda" else 0
        return Reply(uploads, [result.loss for result in results], extras, held)

    def _shared(self, address: Address | None) -> Array | None:
        if address is not None and address not in self.landing:
            self.landing = {address: address.open()}
        return None if address is None else self.landing[address]
