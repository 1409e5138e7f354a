"""What `fedray check` says that runs will cost."""

from collections.abc import Sequence

from fedray.config.setup import Setup
from fedray.engine.cost import CostModel
from fedray.engine.memory import memory_needed
from fedray.runs.key import run_key

UNITS = {"days": 86_400, "hours": 3600, "minutes": 60, "seconds": 1}


def describe_cost(setups: Sequence[Setup], free_memory: int, share: float = 1.0) -> str:
    """Only a `share` of their rounds is computed. Pretraining that they share counts once."""
    if any(memory_needed(setup, actors=1) > free_memory for setup in setups):
        return "not estimated, as this machine lacks the memory to time a step"
    pretraining = {run_key(one): one for setup in setups for one in setup.pretraining.values()}
    cost_of = CostModel()
    costs = [(share, cost_of(setup)) for setup in setups]
    costs += [(1.0, cost_of(setup)) for setup in pretraining.values()]
    steps = sum(part * cost.steps for part, cost in costs)
    seconds = sum(part * cost.seconds for part, cost in costs)
    return (
        f"about {_rounded(steps)} training steps, and roughly {_duration(seconds)} on one core of "
        "this machine, without attacks and defenses"
    )


def _rounded(value: float) -> str:
    return f"{float(f'{value:.2g}'):,.0f}"


def _duration(seconds: float) -> str:
    unit = next((name for name, size in UNITS.items() if seconds >= 2 * size), "seconds")
    return f"{_rounded(max(2, seconds / UNITS[unit]))} {unit}"
