"""The interface of an exchange, which has a server half and a client half."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import islice
from typing import Any, ClassVar, NamedTuple, Protocol

from torch import Tensor

from fedray.config.exchange import ExchangePlan, ExchangeSettings
from fedray.config.setup import Setup
from fedray.core.arrays import Array, State
from fedray.core.jobs import ClientBuilder, EvaluationJob
from fedray.core.layout import Layout
from fedray.core.updates import Updates
from fedray.exchanges.server_model import ServerModel
from fedray.tasks.task import Chunk, Metrics


class Evaluation(NamedTuple):
    jobs: list[EvaluationJob]
    merge: Callable[[list[Any]], Metrics]
    """The metrics, from what each job found."""

    @classmethod
    def of(
        cls,
        version: int,
        chunks: Iterable[tuple[int, Chunk]],
        state: State | None,
        merge: Callable[[list[Any]], Metrics],
    ) -> "Evaluation":
        """A job for each of these numbered chunks, to be `joined` with others."""
        return cls([EvaluationJob(version, 0, i, len(one.rows), state) for i, one in chunks], merge)

    @classmethod
    def joined(cls, parts: Sequence["Evaluation"]) -> "Evaluation":
        jobs = enumerate(job for part in parts for job in part.jobs)

        def merge(found: list[Any]) -> Metrics:
            left = iter(found)
            merged = [part.merge(list(islice(left, len(part.jobs)))) for part in parts]
            return {name: value for metrics in merged for name, value in metrics.items()}

        return cls([job._replace(serial=serial) for serial, job in jobs], merge)


class ExchangeServer(Protocol):
    layout: Layout
    version: Tensor
    """What a client downloads now, on the server's device. It is replaced, never changed."""
    result_bytes: int
    """About how much memory a computed job holds until it arrives."""
    client_accuracies: Array | None
    """After the last evaluation, each honest client's accuracy, if the task has classes."""
    evaluated_state: ClassVar[tuple[str, ...]]
    """The parts of a client's state that an evaluation and the stored files depend on."""

    def clients(self) -> ClientBuilder: ...

    def global_weights(self) -> Tensor | None:
        """The global model that the updates apply to, if there is one."""
        ...

    def weigh(self, weights: Tensor, damping: Tensor) -> tuple[Tensor, Tensor]:
        """Each row's weight in the mean, and the factor by which staleness scales it."""
        ...

    def apply(self, parts: dict[str, Tensor], aggregated: Callable[[], Updates]) -> bool:
        """Make the next version from each part's aggregate, unless it would not be finite.

        `aggregated` gives the rows as they reached the aggregator.
        """
        ...

    def expect_poison(self) -> None:
        """The next version may take in an attacked update."""
        ...

    def server_model(self) -> ServerModel | None:
        """A new one, if there is a global model."""
        ...

    def evaluation(
        self, round_: int, states: Mapping[int, State], split: str, last: bool
    ) -> Evaluation:
        """How the current version is evaluated. Later rounds may end before it is merged."""
        ...

    def result(self) -> dict[str, Array]:
        """The tensors of model.safetensors. It is called after the last evaluation."""
        ...

    def exports(self) -> dict[str, Array]:
        """Further files for the run's folder, as bytes by path."""
        ...

    def snapshot(self) -> State: ...

    def restore(self, state: State) -> None: ...


class Exchange(ExchangeSettings):
    def plan(self, setup: Setup) -> ExchangePlan:
        """Describe the exchange for this scenario. Raises InputError if it can't run it."""
        raise NotImplementedError

    def server(self, setup: Setup) -> ExchangeServer:
        raise NotImplementedError


def exchange_of(setup: Setup) -> Exchange:
    assert isinstance(setup.scenario.exchange, Exchange)
    return setup.scenario.exchange
