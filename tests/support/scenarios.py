"""Small scenarios, and their parts."""

from fedray import launch
from fedray.core.kinds import register_built_in


def tiny(**changes):
    return {
        "rounds": 4,
        "data": "digits",
        "model": {"hidden": [12]},
        "clients": {"count": 12},
        "protocol": {"kind": "sync", "per_round": 6},
    } | changes


def attackers(attack, clients=None, group=None, **entry):
    schedule = [{"attack": attack, **entry}]
    return [{"clients": clients or {"count": 3}, "schedule": schedule, **(group or {})}]


def set_up(scenario, *changes):
    return launch.set_up_source(scenario, changes)


def built_in(family):
    """The names of a family's kinds, without those that tests define."""
    register_built_in()
    return sorted(n for n, kind in family.kinds.items() if kind.__module__.startswith("fedray."))
