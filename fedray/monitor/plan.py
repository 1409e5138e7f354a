"""What `fedray check` says that a run will do."""

import json

from pydantic import BaseModel
from rich.filesize import decimal

from fedray.config.setup import Setup
from fedray.core.windows import Window
from fedray.engine.memory import memory_needed, vectors_a_client
from fedray.evaluation.privacy import account
from fedray.monitor.data_plan import SHOWN, describe_data, few
from fedray.monitor.summary import aligned, privacy_in_words

KNOWS = {
    "own": "its own update",
    "colluding": "its group's honest updates",
    "omniscient": "the other clients' updates",
}


def describe_plan(setup: Setup, cost: str | None = None) -> str:
    scenario, sizes = setup.scenario, setup.population.sizes
    resources, algorithm = scenario.resources, scenario.train.algorithm
    memory = memory_needed(setup, resources.actors or 1)
    privacy = account(setup, scenario.rounds)
    pretraining = {"warm start": scenario.warm_start, "surrogate": scenario.surrogate}
    links = {"bandwidth": scenario.clients.bandwidth, "online": scenario.clients.availability}
    rows = [
        *describe_data(setup),
        ("model", brief(scenario.model)),
        *((name, f"{one.kind}, {one.rounds:,} rounds") for name, one in pretraining.items() if one),
        ("exchange", f"{brief(scenario.exchange)}, an upload has {setup.plan.payload}"),
        (
            "clients",
            f"{len(sizes):,} with {sizes.min():,} to {sizes.max():,} rows, "
            f"{brief(scenario.clients.partition)}; latency {brief(scenario.clients.latency)}",
        ),
        *((name, brief(one)) for name, one in links.items() if one),
        *([("algorithm", brief(algorithm))] if not algorithm.is_plain else []),
        ("protocol", f"{brief(scenario.protocol)}, {scenario.rounds:,} rounds"),
        *(("training", f"{who}: {path}") for who, path in setup.plan.trainers.items()),
        *_attackers(setup),
        ("defense", " > ".join(map(brief, scenario.defense)) or "none"),
        *_beyond_tolerance(setup),
        *_recorded(setup),
        *([("privacy", privacy_in_words(*privacy))] if privacy else []),
        (
            "resources",
            f"{resources.actors} client actor(s), each with {resources.threads_per_actor} "
            f"thread(s) and {resources.gpus_per_actor:g} GPU; training on {setup.device}, the "
            f"defense on {setup.server_device}",
        ),
        (
            "memory",
            f"roughly {memory / 2**30:.1f} GiB",
        ),
        *_kept_by_client(setup),
        *([("cost", cost)] if cost else []),
    ]
    return f"{scenario.name} is ready to run\n{aligned(rows)}"


def brief(block: BaseModel | None) -> str:
    """A kind with the parameters that differ from its defaults."""
    assert block is not None
    kind = getattr(block, "kind", "")
    changed = block.model_dump(mode="json", exclude_defaults=True)
    shown = [
        f"{key}={value if isinstance(value, str) else json.dumps(value)}"
        for key, value in changed.items()
        if (key, value) not in (("name", kind), ("kind", kind))
    ]
    return f"{kind}({', '.join(shown)})" if shown else kind


def _attackers(setup: Setup) -> list[tuple[str, str]]:
    rows = []
    for index, group in enumerate(setup.scenario.attackers):
        members = setup.population.members(index)
        ids = few([str(client) for client in members[: SHOWN + 1]])
        about = f"knowledge {group.knowledge}" + f", join in round {group.joins}" * (
            group.joins > 1
        )
        rows.append(("attackers", f"{group.name}: {len(members):,} clients ({ids}), {about}"))
        defense = "a copy of the defense" if group.knows_defense else "not the defense"
        rows.append(("", f"  knows its download and {KNOWS[str(group.knowledge)]}, and {defense}"))
        for entry in group.schedule:
            attack = " + ".join(map(brief, entry.attack))
            conditions = entry.model_dump(
                mode="json", exclude_defaults=True, exclude={"attack", "rounds"}
            )
            extra = "".join(f", {key} {json.dumps(value)}" for key, value in conditions.items())
            rows.append(("", f"  {_span(entry.rounds, setup.scenario.rounds)}{extra}: {attack}"))
    return rows or [("attackers", "none")]


def _recorded(setup: Setup) -> list[tuple[str, str]]:
    scenario, window = setup.scenario, setup.scenario.record.updates
    if window is None:
        return []
    rounds = min(window.last or scenario.rounds, scenario.rounds) - window.first + 1
    width = next(iter(setup.plan.payload.sizes.values()))
    size = decimal(4 * width * rounds * scenario.protocol.updates_a_round)
    return [("record", f"the updates of {_span(window, scenario.rounds)}, about {size}")]


def _kept_by_client(setup: Setup) -> list[tuple[str, str]]:
    each = 4 * setup.plan.payload.size * len(setup.population)
    return [
        ("", f"  {name} keeps up to {count} vector(s) for each client: {decimal(count * each)}")
        for name, count in vectors_a_client(setup).items()
    ]


def _beyond_tolerance(setup: Setup) -> list[tuple[str, str]]:
    most, count = _most_attacked(setup), setup.scenario.protocol.updates_a_round
    if any("recall" in stage.hooks() for stage in setup.scenario.defense):
        most, count = int((setup.population.attacker_group >= 0).sum()), len(setup.population)
    return [
        ("", f"  a round can hold {most} attacked updates, and {stage.label} is made for {f}")
        for stage in setup.scenario.defense
        if (f := stage.tolerates(count)) is not None and most > f
    ]


def _most_attacked(setup: Setup) -> int:
    scenario, protocol, most = setup.scenario, setup.scenario.protocol, 0
    one_slot_each = protocol.pools_updates or any(s.one_slot_each for s in scenario.defense)
    for index, group in enumerate(scenario.attackers):
        members = len(setup.population.members(index))
        entries = [e for e in group.schedule if members and e.rounds.first <= scenario.rounds]
        if protocol.synchronous:
            most += max((entry.per_round or members for entry in entries), default=0)
        elif entries:
            # A fast client can answer many times in one round.
            most += members if one_slot_each else protocol.updates_a_round
    return most if protocol.divisor else min(most, protocol.updates_a_round)


def _span(window: Window, rounds: int) -> str:
    if window.first > rounds:
        return f"never, as the run ends before round {window.first}"
    return f"rounds {window.first}-{min(window.last or rounds, rounds)}"
