"""The client half of the exchanges in which changes to weights travel."""

from collections.abc import Callable, Mapping, Sequence

from torch import nn

from fedray.core.arrays import Array, State
from fedray.core.jobs import Order, Result, in_groups
from fedray.exchanges.local_training import attack_states, attacks_of, local_job
from fedray.config.setup import Setup
from fedray.training.job import TrainingContext
from fedray.training.choice import Trainer, choose_trainer
from fedray.training.settings import Train


class DeltaClients:
    """A client's state may hold its `optimizer`, `local` tensors and what its `attacks` keep."""

    def __init__(self, setup: Setup, new_model: Callable[[], nn.Module], device: str) -> None:
        self.setup, self.new_model, self.device = setup, new_model, device
        self.longest = int(setup.population.sizes.max())
        self.trainers: dict[tuple[str, bool], Trainer] = {}

    def work(
        self, orders: Sequence[Order], versions: Mapping[int, Array], out: Array | None = None
    ) -> list[Result]:
        def alike(order: Order) -> object:
            settings = self.setup.train_of(order.client, order.entry is not None)
            scale = settings.decay.scale(order.version, self.setup.scenario.rounds)
            return id(settings), scale, self._alone(order)

        def train(group: list[Order]) -> list[Result]:
            return self._train(versions, group, out if len(group) == len(orders) else None)

        return in_groups(orders, alike, train)

    def _alone(self, order: Order) -> bool:
        return order.entry is not None and any(
            attack.overrides("steer") or attack.overrides("craft")
            for attack in self.setup.entry_of(order.client, order.entry).attack
        )

    def _train(
        self, versions: Mapping[int, Array], orders: list[Order], out: Array | None = None
    ) -> list[Result]:
        setup, first = self.setup, orders[0]
        settings = setup.train_of(first.client, first.entry is not None)
        settings = settings.after(first.version, setup.scenario.rounds)
        if self._alone(first):
            settings = settings.model_copy(update={"path": "one_by_one"})
        trainer = self._trainer(settings)
        held = [order.state and order.state.get("optimizer") for order in orders]
        jobs = [
            local_job(setup, order, versions[order.version], optimizer, self.device)
            for order, optimizer in zip(orders, held, strict=True)
        ]
        context = TrainingContext(settings, setup.task.splits["train"], setup.task.loss, self.longest)
        trained = trainer.train(jobs, context, out, changes=True)

        results = list(map(Result, trained.weights, trained.losses))
        for place, (result, job) in enumerate(zip(results, jobs, strict=True)):
            state = attack_states(job) if job.attack_states else {}
            if optimizer := trained.optimizers[place] or held[place]:
                state["optimizer"] = optimizer
            if job.local is not None:
                state["local"] = job.local
            result.state = state or None
            if (report := trained.reports[place]) is not None:
                result.report = self._as_sent(report, orders[place], versions)
        return results

    def _as_sent(self, report: State, order: Order, versions: Mapping[int, Array]) -> State:
        def honest() -> State:
            return self._train(versions, [order._replace(entry=None)])[0].report or {}

        for attack in attacks_of(self.setup, order):
            report = attack.report(report, honest)
        return report

    def _trainer(self, settings: Train) -> Trainer:
        key = settings.path, settings.max_grad_norm is None
        if key not in self.trainers:
            model, task = self.new_model(), self.setup.task
            self.trainers[key] = choose_trainer(model, task, settings).trainer(
                model, task, self.device
            )
        return self.trainers[key]
