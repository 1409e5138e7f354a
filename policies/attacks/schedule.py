"""When a group of attackers does what. All of it is data: nothing here is evaluated as code."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, ValidationError, model_validator

from fedray.core.errors import InputError, suggest
from fedray.core.settings import Count, Fraction, Settings, Whole
from fedray.core.windows import Rounds, Times, Window
from fedray.policies.attacks.base import AnyAttack, Attack, InformedAttack


def _listed(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


class Condition(Settings):
    """A condition on the latest evaluation, as if the attacker had tested its download."""

    metric: Literal[
        "accuracy", "balanced_accuracy", "backdoor_accuracy", "dice", "loss", "r2", "rmse", "mae"
    ] = "accuracy"
    above: float | None = None
    below: float | None = None

    @model_validator(mode="after")
    def _one_bound(self) -> Self:
        if (self.above is None) == (self.below is None):
            raise InputError("give either `above` or `below`.")
        is_share = self.metric not in ("loss", "r2", "rmse", "mae")
        if is_share and not 0 <= (self.above or self.below or 0) <= 1:
            raise InputError(f"{self.metric} is a fraction: write 80% as 0.8.")
        return self

    def holds(self, metrics: Mapping[str, float]) -> bool:
        if (value := metrics.get(self.metric)) is None:
            return False
        return value > self.above if self.above is not None else value < (self.below or 0)


class Entry(Settings):
    """One entry of a schedule. It is matched when a job is dispatched."""

    rounds: Rounds = Window()
    time: Times | None = None
    """A window in virtual seconds, as `600-1800`."""
    every: Count = 1
    """Attack only in every n-th round, counted from the window's first."""
    probability: Fraction = 1.0
    """The probability that the entry applies, drawn for each job."""
    per_round: Count | None = None
    """This many of the group are dispatched in each round that matches, and no more."""
    start_when: Condition | None = None
    """The entry starts once this condition has held."""
    stop_when: Condition | None = None
    """The entry ends permanently when this condition holds."""
    lie_low: Whole = 0
    """Rounds to pause after one of the group's attacked updates was rejected."""
    ramp: dict[str, tuple[float, float]] = {}
    """Attack parameters that change linearly over the window, as `{scale: [1, 10]}`."""
    attack: Annotated[
        list[AnyAttack],
        Field(min_length=1),
        BeforeValidator(_listed, json_schema_input_type=list[AnyAttack] | AnyAttack),
    ]
    """One attack, or a list whose hooks apply in order."""

    @model_validator(mode="after")
    def _check_ramp(self) -> Self:
        names = {name for attack in self.attack for name in type(attack).model_fields} - {"kind"}
        for name in sorted(self.ramp.keys() - names):
            raise InputError(
                f"no attack here has it. {suggest(name, sorted(names))}", ("ramp", name)
            )
        if self.ramp and self.time is not None and self.time.last is None:
            raise InputError("a ramp over time needs the window's end.", ("time",))
        try:
            for progress in (0.0, 1.0):
                self.attacks_at(progress)
        except ValidationError as errors:
            error = errors.errors()[0]
            raise InputError(
                f"{error['msg'].removeprefix('Input ')}.", ("ramp", *error["loc"])
            ) from None
        return self

    def covers(self, round_: int, now: float) -> bool:
        in_rounds = round_ in self.rounds and (round_ - self.rounds.first) % self.every == 0
        return in_rounds and (self.time is None or now in self.time)

    def progress(self, round_: int, now: float, last_round: int) -> float:
        """From 0 to 1 over the window of time if there is one, and else over that of rounds."""
        window, moment = (self.rounds, round_) if self.time is None else (self.time, now)
        span = (last_round if window.last is None else window.last) - window.first
        return (moment - window.first) / span if self.ramp and span > 0 else 0.0

    def attacks_at(self, progress: float) -> list[Attack]:
        if not self.ramp:
            return self.attack
        values = {name: a + (b - a) * progress for name, (a, b) in self.ramp.items()}
        attacks = []
        for attack in self.attack:
            settings = attack.model_dump()
            for name in values.keys() & settings.keys():
                whole = "int" in str(type(attack).model_fields[name].annotation)
                settings[name] = round(values[name]) if whole else values[name]
            attacks.append(type(attack).model_validate(settings))
        return attacks

    @property
    def unconditional(self) -> bool:
        """Whether it applies to every job in its window of rounds."""
        conditions = self.time, self.start_when, self.stop_when, self.lie_low
        return self.every == 1 and self.probability == 1 and not any(conditions)

    @property
    def informed(self) -> bool:
        return any(isinstance(attack, InformedAttack) for attack in self.attack)
