"""From a round's uploads to the next model: the defense chain, the buffers and the server step."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from fedray.core import geometry
from fedray.core.arrays import State
from fedray.core.updates import Updates
from fedray.exchanges.base import ExchangeServer
from fedray.engine.scheduler import Scheduler
from fedray.engine.adversary import Sent
from fedray.core.jobs import Arrival
from fedray.config.setup import Setup
from fedray.policies.defenses.buffers import robust_buffers
from fedray.policies.defenses.chain import Chain, ChainInputs, ChainResult
from fedray.policies.defenses.base import ServerView


class Aggregator:
    def __init__(self, setup: Setup, server: ExchangeServer, scheduler: Scheduler) -> None:
        self.setup, self.scenario, self.server, self.scheduler = setup, setup.scenario, server, scheduler
        self.chain = Chain(self.scenario.defense)
        self.chain_state: State = {}
        self.earlier_buffers: dict[int, Tensor] = {}

    def judge(
        self, round_: int, arrivals: Sequence[Arrival], sent: Sequence[Sent], protocol_state: State
    ) -> tuple[ChainResult, list[float]]:
        """The chain's result, and the uploads' norms. Nothing is applied yet."""
        layout, protocol = self.server.layout, self.scenario.protocol
        uploads = torch.from_numpy(self.scheduler.update_buffer.rows)
        for place, one in enumerate(sent):
            if one.attack is not None:
                uploads[place] = torch.from_numpy(one.upload)
        rows = uploads[:, : layout.size]
        norms = geometry.norms(rows)
        finite = torch.from_numpy(np.isfinite(norms.numpy()))
        if layout.statistics:
            finite &= uploads[:, layout.size :].isfinite().all(dim=1)
        shared = self.scenario.exchange.shares_model
        model = torch.from_numpy(self.server.version[: layout.size]) if shared else None
        if model is not None and protocol.mixes_models:
            starts = [self.scheduler.versions[one.job.version][: layout.size] for one in arrivals]
            rows = rows + (torch.from_numpy(np.stack(starts)) - model)

        pools = protocol.pools([one.job.client for one in arrivals], protocol_state)
        inputs = ChainInputs(
            finite,
            attacked=torch.from_numpy(np.array([one.attack is not None for one in sent])),
            pools=None if pools is None else torch.tensor(pools),
            trusted_update=partial(self.server.trusted_update, round_),
            divisor=protocol.divisor if self.scenario.server.weights == "equal" else None,
        )
        view = ServerView(self.scenario.seed, round_, layout, model)
        updates = self._updates(round_, rows, arrivals)
        return self.chain.apply(updates, inputs, view, self.chain_state), norms.tolist()

    def apply(self, round_: int, arrivals: Sequence[Arrival], result: ChainResult) -> bool:
        """False if the next model would not be finite."""
        self.chain_state = result.state
        if result.aggregate is None or result.aggregated is None:
            return True
        buffers = self._buffers(round_, [one.job.client for one in arrivals], result)
        return self.server.apply(result.aggregate, buffers, result.aggregated)

    def _updates(self, round_: int, rows: Tensor, arrivals: Sequence[Arrival]) -> Updates:
        clients = [one.job.client for one in arrivals]
        staleness = [round_ - one.job.dispatched_round for one in arrivals]
        weights = self._weights(clients)
        damping = np.array([self.scenario.protocol.damping(rounds) for rounds in staleness])
        if not self.scenario.exchange.shares_model:
            # A consensus is replaced, not moved: stale logits count for less, and don't shrink.
            weights, damping = weights * torch.from_numpy(damping), np.ones(len(clients))
        return Updates(
            rows,
            torch.from_numpy(np.array(clients, dtype=np.int64)),
            torch.from_numpy(np.array(staleness, dtype=np.int64)),
            weights,
            torch.from_numpy(damping),
            tuple(one.report or {} for one in arrivals),
        )

    def _weights(self, clients: list[int]) -> Tensor:
        by_examples = self.scenario.server.weights == "examples"
        weights = self.setup.population.sizes[clients] if by_examples else np.ones(len(clients))
        return torch.from_numpy(weights).double()

    def _buffers(self, round_: int, clients: list[int], result: ChainResult) -> Tensor:
        layout = self.server.layout
        current = torch.from_numpy(self.server.version[layout.size :][: layout.statistics])
        if not layout.statistics or not (accepted := result.accepted).any():
            return current
        rows = torch.from_numpy(self.scheduler.update_buffer.rows[:, layout.size :])
        stages = [s for s in self.chain.stages if round_ in s.rounds and s.kind != "mean"]
        if not stages or self.scenario.server.buffers == "mean":
            return layout.valid(geometry.mean(rows[accepted], self._weights(clients)[accepted]))

        def latest(rejected_by: set[str | None]) -> dict[int, Tensor]:
            outcomes = zip(clients, rows, result.rejected_by, strict=True)
            return {client: row for client, row, stage in outcomes if stage in rejected_by}

        # A rule that needs several updates assumes that most of those that it sees are honest.
        outvoted = {stage.label for stage in stages if stage.needs()[0] > 1}
        combined, self.earlier_buffers = robust_buffers(
            current,
            accepted=latest({None}),
            compared=latest({None, *outvoted}),
            earlier=self.earlier_buffers,
            clients=len(self.setup.population),
        )
        return layout.valid(combined)

    def snapshot(self) -> State:
        return {"chain": self.chain_state, "buffers": self.earlier_buffers}

    def restore(self, state: State) -> None:
        self.chain_state, self.earlier_buffers = state["chain"], state["buffers"]
