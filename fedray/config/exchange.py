"""What a scenario needs to know of an exchange. The exchanges are in `fedray.exchanges`."""

from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Self

from fedray.core.kinds import Family, Kind
from fedray.core.payload import Payload, PayloadKind

EXCHANGES = Family("exchanges", "exchange", default="deltas")


class ExchangeSettings(Kind):
    family: ClassVar[Family] = EXCHANGES
    payload_kind: ClassVar[PayloadKind] = "weights"
    scores_honest_clients: ClassVar[bool] = False
    """Whether its metrics are means over the honest clients' local models."""
    libraries: ClassVar[tuple[str, ...]] = ()
    """Optional libraries whose versions can change its results."""
    # The defaults that it sets for other blocks:
    train_defaults: ClassVar[dict[str, Any]] = {}
    public_fraction: ClassVar[float] = 0.0
    sync_weights: ClassVar[str] = "examples"

    def public_rows_a_job(self, public: int) -> int:
        """How many rows a job trains on besides the client's own, given so many public ones."""
        return 0

    def without_preparation(self) -> Self:
        """Without any training that comes before a first job, so that a job can be timed."""
        return self


AnyExchange = Annotated[ExchangeSettings, EXCHANGES]


@dataclass(frozen=True)
class ExchangePlan:
    """What an exchange will do in one scenario."""

    payload: Payload
    """The parts of an upload."""
    trainers: dict[str, str]
    """How each set of clients trains, in words."""
    frozen_size: int = 0
    """The number of frozen weights, which are sent to each actor once."""
    leak: str | None = None
    """How clients' data bypasses the defense chain, if it does. There is then no epsilon."""
    stack: int = 1
    """How many jobs train at once, in the widest stack."""
    stateful: bool = False
    """Whether every job leaves its client a state."""
    client_size: int = 0
    """The weights of the largest model, where clients keep their own."""
    stacks_evaluation: bool = False
    """Whether evaluation jobs train too."""
    elastic: bool = False
    """Whether a stack of fewer jobs is done sooner."""
    has_batch_norm: bool = False
    """If so, a batch of one row is left out, which changes a job's number of steps."""
    metrics: tuple[str, ...] = ()
    """Those that it measures of other models than the task's own metrics do."""
