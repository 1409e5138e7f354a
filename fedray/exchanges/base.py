"""The interface of an exchange: a server half, and the client half that it hands out."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Protocol

from torch import Tensor

from fedray.core.arrays import Array, State
from fedray.core.kinds import Family, Kind
from fedray.core.layout import Layout
from fedray.core.updates import Updates
from fedray.core.jobs import ClientBuilder, Workers
from fedray.config.setup import Setup
from fedray.tasks.task import Metrics

EXCHANGES = Family("exchanges", "exchange", default="deltas")


@dataclass(frozen=True)
class ExchangePlan:
    """What `fedray check` says about an exchange."""

    upload_size: int
    """In float32 values."""
    paths: dict[str, str]
    """How each set of clients trains, in words."""
    frozen_size: int = 0
    """Values that go to each actor once."""
    leak: str | None = None
    """How clients' rows reach the result past the defense chain, which voids an epsilon."""


class ExchangeServer(Protocol):
    layout: Layout
    version: Array
    """What a client downloads now. It is replaced, never changed in place."""
    result_bytes: int
    """About how much a computed job holds until it arrives."""

    def clients(self) -> ClientBuilder: ...

    def apply(self, aggregate: Tensor, statistics: Tensor, averaged: Callable[[], Updates]) -> bool:
        """Make the next version, unless it would not be finite.

        `averaged` gives the rows as they reached the aggregator.
        """
        ...

    def trusted_update(self, round_: int) -> Tensor:
        """The server's own update on its trusted rows."""
        ...

    def evaluate(self, round_: int, states: Mapping[int, State], workers: Workers) -> Metrics: ...

    def result(self) -> dict[str, Array]:
        """The tensors of model.safetensors, asked for right after an evaluation."""
        ...

    def exports(self) -> dict[str, Array]:
        """Further files for the run's folder, as bytes by path."""
        ...

    def snapshot(self) -> State: ...

    def restore(self, state: State) -> None: ...


class Exchange(Kind):
    family: ClassVar[Family] = EXCHANGES
    shares_model: ClassVar[bool] = True
    """Whether there is one global model, which uploads are changes to."""
    train_defaults: ClassVar[dict[str, Any]] = {}
    public_fraction: ClassVar[float] = 0.0
    """Where the scenario gives none."""

    def check(self, setup: Setup) -> ExchangePlan:
        """Refuse what this exchange cannot run."""
        raise NotImplementedError

    def server(self, setup: Setup) -> ExchangeServer:
        raise NotImplementedError


AnyExchange = Annotated[Exchange, EXCHANGES]
