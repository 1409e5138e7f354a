"""The settings under `search:`."""

from itertools import count, islice
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from fedray.core.errors import InputError
from fedray.core.settings import BelowOne, Count, Settings, Whole

Seeds = Annotated[list[Annotated[int, Field(ge=0, lt=2**63)]], Field(min_length=1, max_length=100)]
RACE_SEEDS = 3


class Range(Settings):
    """Give `low` and `high`, or `choices`; a bare list is taken as the choices."""

    low: float | None = None
    high: float | None = None
    log: bool = False
    whole: bool = False
    """Whole numbers only."""
    choices: Annotated[list[Any], Field(min_length=1)] | None = None

    @model_validator(mode="after")
    def _one_form(self) -> Self:
        if [self.low, self.high].count(None) != (0 if self.choices is None else 2):
            raise InputError("give `low` and `high`, or a list of choices.")
        if self.low is not None and self.high is not None:
            if self.low >= self.high:
                raise InputError("should be above `low`.", ("high",))
            if self.log and self.low <= 0:
                raise InputError("should be above 0 on a log scale.", ("low",))
            if self.whole and not (self.low.is_integer() and self.high.is_integer()):
                raise InputError("needs whole `low` and `high`.", ("whole",))
        return self


ListedChoices = BeforeValidator(
    lambda block: {"choices": block} if isinstance(block, list) else block,
    json_schema_input_type=Range | list[Any],
)


class Bounds(Settings):
    """Bounds on a metric of the attacked run."""

    above: float | None = None
    below: float | None = None

    def excess(self, value: float) -> float:
        short = 0 if self.above is None else self.above - value
        return max(0, short, 0 if self.below is None else value - self.below)


class SearchSettings(Settings):
    """For `fedray search`. With a `sweep` beside it, each cell gets a search of its own."""

    mode: Literal["attack", "defense"] = "attack"
    metric: str | None = None
    """By default backdoor accuracy if there is a backdoor, and else accuracy, Dice or R2. A
    backdoor's metrics, losses, perplexity, RMSE and MAE are good for the attacker when high, all
    others when low."""
    trials: Annotated[int, Field(ge=1, le=10_000)] = 30
    """The number of trials, not counting those of the attacks with their default settings."""
    space: dict[str, Annotated[Range, ListedChoices]] = {}
    """Ranges by dotted key, in place of the built-in space."""
    constraints: dict[str, Bounds] = {}
    """Bounds by metric, such as `{accuracy: {above: 0.8}}` for a backdoor that must be stealthy."""
    max_loss: BelowOne = 0.02
    """In defense mode, how much `clean_metric` may drop with no attack; 0.02 is 2 points."""
    clean_metric: str | None = None
    """By default accuracy, Dice or R2."""
    max_speedup: Annotated[float, Field(ge=1)] = 10.0
    """The largest speedup of `rush` in the built-in space."""
    seeds: Seeds = [100]
    """A trial's value is the mean over these seeds, on validation rows."""
    last_evaluations: Count = 5
    """A run's value is the mean of up to this many of its last evaluations: those in the last
    quarter of its rounds, once its attack has begun."""
    finalists: Whole = 4
    """How many of the best trials race (are run again on `race_seeds`), and how many of the best
    default attacks. With 0 the best value on `seeds` wins."""
    race_seeds: Seeds | None = None
    """The finalists run with these too, on validation rows, and the best mean over all their seeds
    wins. By default the three unused seeds that follow the first of `seeds`."""
    fresh_seeds: Seeds = [0, 1, 2]
    """The winner is evaluated with these seeds, on test rows."""
    sampler_seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    batch: Count = 4
    """Trials proposed at once. It is a setting, so that the result is the same on any machine."""
    prune: bool = True

    @model_validator(mode="after")
    def _seeds_apart(self) -> Self:
        used = {*self.seeds, *self.fresh_seeds}
        if len(used) < len(self.seeds) + len(self.fresh_seeds):
            raise InputError("no seed may stand twice, here or in `seeds`.", ("fresh_seeds",))
        racing = self.race_seeds or []
        if len(used | {*racing}) < len(used) + len(racing):
            message = "no seed may stand twice, here, in `seeds` or in `fresh_seeds`."
            raise InputError(message, ("race_seeds",))
        return self

    @property
    def tuning_seeds(self) -> list[int]:
        """All the seeds that a finalist runs with."""
        following = (seed % 2**63 for seed in count(self.seeds[0]))
        unused = (seed for seed in following if seed not in (*self.seeds, *self.fresh_seeds))
        return [*self.seeds, *(self.race_seeds or islice(unused, RACE_SEEDS))]


def favours_attacker(metric: str) -> bool:
    """Whether a high value of the metric is good for the attacker."""
    return metric.startswith("backdoor_") or metric in ("loss", "perplexity", "rmse", "mae")
