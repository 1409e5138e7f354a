"""What the server can compute with the model: for a defense, or for an attacker's copy of it."""

from collections.abc import Callable, Iterator
from copy import deepcopy
from functools import cached_property

import numpy as np
import torch
from torch import Tensor, nn

from fedray.config.setup import Setup
from fedray.core.shapes import checked_like
from fedray.core.streams import stream, torch_seeded
from fedray.exchanges.delta_clients import DeltaClients
from fedray.training.job import TrainingContext, TrainingJob
from fedray.training.sequential import SequentialTrainer


class ServerModel:
    """Its model is built only once a stage asks for it."""

    def __init__(
        self, setup: Setup, trainers: Callable[[], DeltaClients], version: Callable[[], Tensor]
    ) -> None:
        self.setup, self.trainers, self.version = setup, trainers, version

    @cached_property
    def _clients(self) -> DeltaClients:
        return self.trainers()

    def trusted_update(self, seed: int, round_: int) -> Tensor:
        """What the server trains on its own rows: as many as the median client has."""
        scenario, clients, task = self.setup.scenario, self._clients, self._clients.task
        rng, trusted = stream(seed, "trusted", round_), task.splits["trusted"]
        rows = np.resize(rng.permutation(len(trusted)), int(np.median(self.setup.population.sizes)))
        settings, progress = scenario.train.without_client_state(), (round_ - 1, scenario.rounds)
        training = TrainingJob(clients.weights_of(self.version()), rows, rng)
        training.add_augmentation(settings, seed, "trusted", round_)
        context = TrainingContext(settings, trusted, settings.loss_for(task), len(rows), progress)
        clients.sequential.train([training], context, changes=True)
        return training.trained[: clients.sequential.layout.size]

    def trusted_batches(self) -> Iterator[tuple[Tensor, Tensor]]:
        task = self._clients.task
        trusted = task.splits["trusted"]
        return task.batches(trusted, task.evaluation_batches(trusted, np.arange(len(trusted))))

    @torch.no_grad()
    def trusted_loss(self, weights: Tensor) -> float:
        trainer, task = self._loaded(weights), self._clients.task
        with torch_seeded(stream(0, "trusted loss"), task.device), trainer.kernels.evaluation():
            losses = [task.loss(trainer.model(x), labels) for x, labels in self.trusted_batches()]
        return float(torch.cat(losses).double().mean())

    def module(self, weights: Tensor) -> nn.Module:
        return deepcopy(self._loaded(weights).model)

    def _loaded(self, weights: Tensor) -> SequentialTrainer:
        """With these weights and the current buffers, in evaluation mode."""
        trainer, current = self._clients.for_evaluation, self._clients.weights_of(self.version())
        size = trainer.layout.size
        weights = checked_like(current[:size], weights, "a stage, as the model's weights,")
        trainer.load(torch.cat([weights, current[size:]]), None)
        trainer.model.eval()
        return trainer
