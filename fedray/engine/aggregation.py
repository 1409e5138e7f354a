"""From a round's uploads to the next model: the defense chain, the buffers and the server step."""

from functools import partial

import numpy as np
import torch
from torch import Tensor

from fedray.config.setup import Setup
from fedray.core import geometry
from fedray.core.arrays import State
from fedray.core.devices import as_tensor
from fedray.core.updates import Updates
from fedray.engine.scheduler import Scheduler
from fedray.exchanges.base import ExchangeServer
from fedray.policies.defenses.base import ServerView
from fedray.policies.defenses.buffers import robust_buffers
from fedray.policies.defenses.chain import ChainInputs, ChainResult, apply_chain


class Aggregator:
    def __init__(self, setup: Setup, exchange: ExchangeServer, scheduler: Scheduler) -> None:
        self.setup, self.scenario = setup, setup.scenario
        self.exchange, self.scheduler = exchange, scheduler
        self.chain_state: State = {}
        self.earlier_buffers: dict[int, Tensor] = {}

    def judge(self, round_: int, protocol_state: State) -> tuple[ChainResult, State, list[float]]:
        """The chain's result and next state, and the uploads' norms. Nothing is applied yet."""
        protocol, uploads = self.scenario.protocol, self.scheduler.uploads
        parts = self._parts().values()
        rows, norms = next(iter(parts)), torch.stack(list(map(geometry.norms, parts))).cpu()
        model = self.exchange.global_weights()
        if model is not None and protocol.mixes_models:
            versions = self.scheduler.models.versions
            starts = torch.stack([versions[one.job.version][: len(model)] for one in uploads])
            rows = rows + (starts - model)

        updates, undamped = self._updates(round_, rows)
        pools = protocol.pools([one.job.client for one in uploads], protocol_state)
        inputs = ChainInputs(
            ServerView(self.scenario.seed, round_, self.exchange.layout, model),
            finite=torch.from_numpy(np.isfinite(norms.numpy()).all(axis=0)),
            attacked=torch.from_numpy(np.array([one.attack is not None for one in uploads])),
            pools=None if pools is None else torch.tensor(pools),
            trusted_update=partial(self.exchange.trusted_update, round_),
            divisor=protocol.divisor if self.scenario.server.weights == "equal" else None,
            undamped=undamped,
        )
        result, state = apply_chain(self.scenario.defense, updates, inputs, self.chain_state)
        return result, state, norms[0].tolist()

    def apply(self, round_: int, result: ChainResult, chain_state: State) -> bool:
        """False if the next model would not be finite."""
        self.chain_state = chain_state
        if result.aggregate is None or result.aggregated is None:
            return True
        uploaded = self._parts()
        parts: dict[str, Tensor] = {self.scenario.exchange.payload_kind: result.aggregate}
        if "buffers" in uploaded:
            combined = self._buffers(round_, uploaded["buffers"], result)
            parts["buffers"] = self.exchange.layout.with_valid_variances(combined)
        return self.exchange.apply(parts, result.aggregated)

    def _parts(self) -> dict[str, Tensor]:
        return self.setup.plan.payload.split(self.scheduler.buffer.rows)

    def _updates(self, round_: int, rows: Tensor) -> tuple[Updates, bool]:
        """Also returns whether every damping is 1."""
        jobs = self.scheduler.arrived
        clients, staleness = (
            [job.client for job in jobs],
            [round_ - job.dispatched_round for job in jobs],
        )
        factors = np.array([self.scenario.protocol.damping(rounds) for rounds in staleness])
        weights, damping = self.exchange.weigh(self._weights(), torch.from_numpy(factors))
        table = np.array([clients, staleness, weights.numpy(), damping.numpy()], dtype=np.float64)
        columns = as_tensor(table, rows.device)
        reports = tuple(one.report or {} for one in self.scheduler.uploads)
        updates = Updates(
            rows, columns[0].long(), columns[1].long(), columns[2], columns[3], reports
        )
        return updates, bool((table[3] == 1).all())

    def _weights(self) -> Tensor:
        by_examples = self.scenario.server.weights == "examples"
        counts = [job.rows if by_examples else 1 for job in self.scheduler.arrived]
        return torch.from_numpy(np.array(counts, dtype=np.float64))

    def _buffers(self, round_: int, rows: Tensor, result: ChainResult) -> Tensor:
        payload = self.setup.plan.payload
        current = payload.split(self.exchange.version[: payload.size])["buffers"]
        if not (accepted := result.accepted).any():
            return current.clone()
        stages = [s for s in self.scenario.defense if round_ in s.rounds and not s.is_mean]
        if not stages or self.scenario.server.buffers == "mean":
            return geometry.mean(rows[accepted], self._weights()[accepted])

        def latest(rejected_by: set[str | None]) -> dict[int, Tensor]:
            outcomes = zip(self.scheduler.arrived, rows, result.rejected_by, strict=True)
            return {job.client: row for job, row, stage in outcomes if stage in rejected_by}

        # A rule that needs several updates assumes that most of those that it sees are honest.
        majority_rules = {stage.label for stage in stages if stage.needs()[0] > 1}
        combined, self.earlier_buffers = robust_buffers(
            current,
            accepted=latest({None}),
            compared=latest({None, *majority_rules}),
            earlier=self.earlier_buffers,
            clients=len(self.setup.population),
        )
        return combined

    def snapshot(self) -> State:
        return {"chain": self.chain_state, "buffers": self.earlier_buffers}

    def restore(self, state: State) -> None:
        self.chain_state, self.earlier_buffers = state["chain"], state["buffers"]
