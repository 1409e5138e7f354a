"""Everything that can be refused before a run is refused here."""

from collections.abc import Callable
from dataclasses import replace

from fedray.core.arrays import Array
from fedray.core.errors import InputError, under
from fedray.core.updates import Payload
from fedray.engine.population import populate
from fedray.engine.scenario import Scenario
from fedray.engine.setup import Setup
from fedray.policies.chain import check_chain
from fedray.policies.schedule import Entry
from fedray.tasks.task import Data, Task

Loader = Callable[[Data, str | None], Task]


def load_task(data: Data, owner_column: str | None) -> Task:
    return data.load(owner_column)


def prepare(
    scenario: Scenario, load: Loader = load_task, initial: dict[str, Array] | None = None
) -> Setup:
    """Also fills in the defaults that depend on the data."""
    clients, protocol = scenario.clients, scenario.protocol
    with under("data"):
        task = load(scenario.data, clients.partition.owner_column())
    assert scenario.model is not None
    with under("model"):
        task = scenario.model.adapt(task)
    if not len(task.splits[scenario.evaluate.split]):
        message = "there are no validation rows. Set data.validation_fraction."
        raise InputError(message, ("evaluate", "split"))
    if scenario.backdoor is not None:
        with under("backdoor"):
            trigger = scenario.backdoor.trigger_for(task)
            if (task.splits[scenario.evaluate.split].labels == trigger.target).all():
                raise InputError("every row to evaluate on is of the target class already.")
        task = replace(task, trigger=trigger)
    with under("clients", "partition"):
        clients.count = clients.count or clients.partition.default_clients(task)
    with under("protocol"):
        protocol.fit(clients.count)
    payload: Payload = "weights" if scenario.exchange.shares_model else "logits"
    with under("defense"):
        check_chain(scenario.defense, protocol.updates_a_round, protocol.kind, payload)
    for index, group in enumerate(scenario.attackers):
        for place, entry in enumerate(group.schedule):
            with under("attackers", index, "schedule", place, "attack"):
                _check_attacks(entry, payload, task)
    setup = Setup(scenario, task, populate(scenario, task, clients.count), initial)
    scenario.exchange.check(setup)
    return setup


def _check_attacks(entry: Entry, payload: Payload, task: Task) -> None:
    for attack in entry.attack:
        if attack.needs_backdoor and task.trigger is None:
            raise InputError(f"{attack.kind} plants the scenario's `backdoor`, and there is none.")
        if attack.only_for not in (None, payload):
            raise InputError(
                f"{attack.kind} works on {attack.only_for}, and here {payload} travel."
            )
