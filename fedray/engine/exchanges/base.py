"""The interface of an exchange: a server half, and the client half that it hands out."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, ClassVar, Protocol

from torch import Tensor

from fedray.core.arrays import Array, State
from fedray.core.kinds import Family, Kind
from fedray.core.layout import Layout
from fedray.engine.jobs import ClientBuilder, Workers
from fedray.engine.setup import Setup
from fedray.tasks.task import Metrics

EXCHANGES = Family("exchanges", "exchange", default="deltas")


@dataclass(frozen=True)
class Outline:
    """What `fedray check` says about an exchange."""

    upload_size: int
    """In float32 values."""
    paths: dict[str, str]
    """How each set of clients trains, in words."""


class ServerSide(Protocol):
    layout: Layout
    version: Array
    """What a client downloads now. It is replaced, never changed in place."""

    def clients(self) -> ClientBuilder: ...

    def apply(self, aggregate: Tensor, statistics: Tensor) -> bool:
        """Make the next version, unless it would not be finite."""
        ...

    def evaluate(self, states: Mapping[int, State], workers: Workers) -> Metrics: ...

    def result(self, states: Mapping[int, State], workers: Workers) -> dict[str, Array]:
        """The tensors of model.safetensors."""
        ...

    def snapshot(self) -> State: ...

    def restore(self, state: State) -> None: ...


class Exchange(Kind):
    family: ClassVar[Family] = EXCHANGES
    shares_model: ClassVar[bool] = True
    """Whether there is one global model, which uploads are changes to."""

    def check(self, setup: Setup) -> Outline:
        """Refuse what this exchange cannot run."""
        raise NotImplementedError

    def server(self, setup: Setup) -> ServerSide:
        raise NotImplementedError


AnyExchange = Annotated[Exchange, EXCHANGES]
