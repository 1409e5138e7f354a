"""The client half of the exchanges in which changes to weights travel."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

import numpy as np
from torch import nn

from fedray.core.arrays import Array
from fedray.engine.jobs import Order, Result, in_groups
from fedray.engine.local_attacks import attack_states, private_lesson
from fedray.engine.setup import Setup
from fedray.training.lessons import Course
from fedray.training.paths import Trainer, choose_path
from fedray.training.settings import Train


class DeltaClients:
    """A client's state holds its `optimizer` and what its `attacks` keep, if anything."""

    def __init__(self, setup: Setup, new_model: Callable[[], nn.Module], device: str) -> None:
        self.setup, self.new_model, self.device = setup, new_model, device
        self.longest = int(setup.population.sizes.max())
        self.trainers: dict[str, Trainer] = {}

    def work(self, orders: Sequence[Order], versions: Mapping[int, Array]) -> list[Result]:
        def alike(order: Order) -> object:
            settings = self.setup.train_of(order.client, order.entry is not None)
            return id(settings), settings.decay != "none" and order.version, self._steered(order)

        return in_groups(orders, alike, partial(self._train, versions))

    def _steered(self, order: Order) -> bool:
        attacks = (
            [] if order.entry is None else self.setup.entry_of(order.client, order.entry).attack
        )
        return any(attack.overrides("steer") for attack in attacks)

    def _train(self, versions: Mapping[int, Array], orders: list[Order]) -> list[Result]:
        setup, first = self.setup, orders[0]
        settings = setup.train_of(first.client, first.entry is not None)
        settings = settings.after(first.version, setup.scenario.rounds)
        if self._steered(first):
            settings = settings.model_copy(update={"path": "one_by_one"})
        trainer = self._trainer(settings)
        held = [(order.state or {}).get("optimizer") for order in orders]
        lessons = [
            private_lesson(setup, order, versions[order.version], optimizer)
            for order, optimizer in zip(orders, held, strict=True)
        ]
        trained = trainer.train(
            lessons, Course(settings, setup.task.splits["train"], setup.task.loss, self.longest)
        )

        results, size = [], trainer.layout.size
        with np.errstate(all="ignore"):
            for place, (row, lesson) in enumerate(zip(trained.weights, lessons, strict=True)):
                # Statistics go as they are: a stale change could make a variance negative.
                row[:size] -= lesson.weights[:size]
                state = attack_states(lesson)
                if optimizer := trained.optimizers[place] or held[place]:
                    state["optimizer"] = optimizer
                results.append(Result(row, trained.losses[place], state or None))
        return results

    def _trainer(self, settings: Train) -> Trainer:
        if settings.path not in self.trainers:
            model, task = self.new_model(), self.setup.task
            path = choose_path(model, task, settings)
            self.trainers[settings.path] = path.trainer(model, task, self.device)
        return self.trainers[settings.path]
