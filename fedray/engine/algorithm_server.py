"""The server's part in a client algorithm: scaling the updates, and a vector for all clients."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from fedray.config.setup import Setup
from fedray.core.arrays import State
from fedray.core.jobs import Job
from fedray.core.shapes import checked_like
from fedray.core.state import copy_state, shares_memory
from fedray.training.algorithm import RoundView
from fedray.training.settings import Train


class AlgorithmServer:
    """It works out each job's steps and rate itself, as a client could lie about them."""

    def __init__(self, setup: Setup) -> None:
        self.setup, self.algorithm = setup, setup.scenario.train.algorithm
        self.state: State = {}

    def scaled(self, rows: Tensor, jobs: Sequence[Job], weights: Tensor) -> Tensor:
        """The rows as the defense gets them."""
        if not self.algorithm.overrides("scales") or not jobs:
            return rows
        view = self._view(jobs, weights, {})
        factors = checked_like(weights, self.algorithm.scales(view), self.algorithm.kind)
        return rows * factors.to(rows)[:, None]

    def broadcast(
        self,
        jobs: Sequence[Job],
        updates: Tensor,
        sent: Tensor,
        previous: Tensor,
        defend: Callable[[Tensor], Tensor | None] | None,
    ) -> Tensor:
        """The next vector that the clients download. With a defense, `defend` gives the chain's
        aggregate of some rows, and that stands in for every client's own gradient.
        """
        kind, view = self.algorithm.kind, self._view(jobs, torch.ones(len(jobs)).double(), {})
        rows = checked_like(sent, self.algorithm.gradients_of(updates, sent, view), kind)
        finite = rows.isfinite().all(dim=1).cpu()
        if defend:
            # Scaled as updates are, so that a stage's bounds mean the same.
            unit = -float((view.steps * view.rates).median())
            if (aggregate := defend(rows * unit)) is None:
                return previous
            rows = (aggregate / unit).expand_as(rows)
        if not finite.any():
            return previous
        kept = [job for job, is_finite in zip(jobs, finite.tolist(), strict=True) if is_finite]
        view = self._view(kept, torch.ones(len(kept)).double(), self.state)
        found = self.algorithm.broadcast(rows[finite.to(rows.device)], previous, view)
        self.state = copy_state(
            self.state, f"the state of {kind}", lambda v: shares_memory(sent, v)
        )
        return checked_like(previous, found, kind)

    def _view(self, jobs: Sequence[Job], weights: Tensor, state: State) -> RoundView:
        setup = self.setup
        trains = [self._train_of(job.client) for job in jobs]
        pairs = list(zip(trains, jobs, strict=True))
        steps = [train.steps(job.rows, setup.plan.has_batch_norm) for train, job in pairs]
        rates = [
            train.mean_rate(job.version, setup.scenario.rounds, count)
            for (train, job), count in zip(pairs, steps, strict=True)
        ]
        momenta = [train.momentum for train in trains]
        columns = torch.from_numpy(np.array([steps, rates, momenta], dtype=np.float64))
        clients = [job.client for job in jobs]
        return RoundView(
            clients, columns[0], columns[1], columns[2], weights, len(setup.population), state
        )

    def _train_of(self, client: int) -> Train:
        """An attacker's query may name a client that does not exist."""
        exists = 0 <= client < len(self.setup.population)
        return self.setup.train_of(client, attacked=False) if exists else self.setup.scenario.train
