"""A client-level epsilon for the sequence of global models, or the reason why there is none."""

from functools import cache
from typing import NamedTuple

from fedray.config.setup import Setup
from fedray.core.arrays import Array
from fedray.policies.defenses.base import Stage
from fedray.policies.defenses.clipping import Clip
from fedray.policies.defenses.noise import Noise


class Privacy(NamedTuple):
    epsilon: float | None = None
    delta: float | None = None
    reason: str | None = None


def account(setup: Setup, rounds: int) -> Privacy | None:
    """The privacy loss after `rounds` rounds, or None if no stage adds noise."""
    scenario = setup.scenario
    stages = [one for one in scenario.defense if one.rounds.first <= rounds and not one.is_mean]
    if not any(stage.adds_noise for stage in stages):
        return None
    if reason := _chain_obstacle(stages, rounds) or _obstacle(setup, rounds):
        return Privacy(reason=reason)
    clip, noise = stages
    assert isinstance(clip, Clip) and isinstance(noise, Noise)
    expected = scenario.protocol.updates_a_round
    on_sum = noise.deviation(clip.bound) * (expected if noise.to == "aggregate" else 1)
    if not on_sum:
        return Privacy(reason="the noise is 0")
    from dp_accounting.rdp import compute_epsilon

    orders, divergences = _one_release(expected / len(setup.population), on_sum / clip.bound)
    return Privacy(
        float(compute_epsilon(orders, rounds * divergences, noise.delta)[0]), noise.delta
    )


def _chain_obstacle(stages: list[Stage], rounds: int) -> str | None:
    for stage in stages:
        if type(stage) not in (Clip, Noise):
            return f"the accountant covers a clip and noise, and not {stage.label}"
        if stage.rounds.first > 1 or rounds not in stage.rounds:
            return f"{stage.label} is not active in every round"
    if [type(stage) for stage in stages] != [Clip, Noise]:
        return "the chain is not one clip followed by one noise"
    if getattr(stages[1], "to", None) == "update":
        return (
            "noise on each update adds up to an amount that depends on who took part; use `to: sum`"
        )
    return None


def _obstacle(setup: Setup, rounds: int) -> str | None:
    scenario = setup.scenario
    begun = [
        (group, entry)
        for index, group in enumerate(scenario.attackers)
        for entry in group.schedule
        if entry.rounds.first <= rounds and len(setup.population.members(index))
    ]
    informed = {group.knowledge for group, entry in begun if entry.informed}
    obstacles = {
        "participation depends on speed, not on sampling": not scenario.protocol.synchronous,
        "sampling is not independent; use `sampling: poisson`": not scenario.protocol.divisor,
        "participation depends on who is online": scenario.clients.availability is not None,
        "the mean is weighted by example counts": scenario.server.weights != "equal",
        "the first weights come from another run, which is not accounted for": bool(
            scenario.init or scenario.warm_start
        ),
        "the attackers' surrogate has seen several clients' rows": scenario.needs_surrogate(rounds),
        "omniscient attackers see honest updates before the noise": "omniscient" in informed,
        "colluders' rows affect more than one upload": bool(informed),
        "a plugin's attackers can share their rows through `view.state`": any(
            attack.overrides("rewrite") and not type(attack).__module__.startswith("fedray.")
            for group, entry in begun
            for attack in entry.attack
            if len(setup.population.members(scenario.attackers.index(group))) > 1
        ),
        "the attackers train on the subgroup's rows": bool(
            begun and setup.task.trigger and setup.task.trigger.holds_rows
        ),
        "attackers without a share train on other clients' rows": not all(
            group.holds_share for group in scenario.attackers
        ),
        "`per_round` forces attackers in, who are then not sampled": any(
            entry.per_round for _, entry in begun
        ),
    }
    return setup.plan.leak or next((why for why, holds in obstacles.items() if holds), None)


@cache
def _one_release(rate: float, multiplier: float) -> tuple[Array, Array]:
    """The Renyi orders, and one round's divergence at each. Divergences add up over rounds."""
    import dp_accounting
    from absl import logging

    logging.set_verbosity(logging.ERROR)  # It warns of each order that it leaves out.
    accountant = dp_accounting.rdp.RdpAccountant()
    gaussian = dp_accounting.GaussianDpEvent(multiplier)
    accountant.compose(dp_accounting.PoissonSampledDpEvent(rate, gaussian))
    return accountant.orders, accountant.rdp
