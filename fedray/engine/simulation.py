"""The event loop: collect a round's uploads, defend, update, evaluate."""

from collections.abc import Sequence
from dataclasses import asdict
from statistics import fmean

from fedray.core.arrays import State
from fedray.core.phases import Phases
from fedray.engine.aggregation import Aggregator
from fedray.engine.scheduler import Scheduler
from fedray.engine.adversary import UploadAttacks, Sent
from fedray.core.jobs import Arrival, Workers
from fedray.evaluation.lifespan import Lifespan
from fedray.evaluation.privacy import account
from fedray.core.records import Detection, RoundRecord, UpdateRecord
from fedray.config.setup import Setup
from fedray.policies.defenses.chain import NON_FINITE, ChainResult
from fedray.tasks.task import Metrics

FEWEST_DIVERGED_CLIENTS = 10


class Simulation:
    def __init__(self, setup: Setup, workers: Workers) -> None:
        self.setup, self.scenario, self.workers = setup, setup.scenario, workers
        self.server = self.scenario.exchange.server(setup)
        workers.load(
            self.server.clients(), max(self.server.result_bytes, self.server.version.nbytes)
        )
        self.phases = Phases()
        self.passed: dict[str, int] = {}
        """Updates that each filter has let through since someone last emptied this."""
        self.scheduler = Scheduler(setup, workers, self.server.result_bytes, self.phases)
        self.aggregator = Aggregator(setup, self.server, self.scheduler)
        self.upload_attacks = UploadAttacks(setup, self.server.layout.size)
        self.protocol_state: State = {}
        self.detection, self.lifespan = Detection(), Lifespan()
        self.round = 0
        """Rounds that have ended."""
        self.broken_clients: set[int] = set()
        """Who has sent a non-finite update since the last finite one."""
        self.diverged: str | None = None
        self.metrics: Metrics = {}
        """From the latest evaluation."""

    @property
    def over(self) -> bool:
        return self.round >= self.scenario.rounds or self.diverged is not None

    def play_round(self) -> tuple[RoundRecord, list[UpdateRecord]]:
        self.round += 1
        self.scheduler.open_round(self.round, self.server.version, self.metrics)
        download_bytes = self.server.version.nbytes
        arrivals, sent, result, norms = self._collect_and_judge()
        self._watch_for_divergence(arrivals, result)
        with self.phases("aggregation"):
            if not self.aggregator.apply(self.round, arrivals, result):
                self.diverged = "the model would no longer be finite"
        self.scheduler.update_buffer.clear()
        self.upload_attacks.close_round()
        self.scheduler.tell(result.feedback)
        for stage, count in result.passed.items():
            self.passed[stage] = self.passed.get(stage, 0) + count
        updates = self._update_records(arrivals, sent, norms, result)
        self.scheduler.dispatcher.attack_scheduler.close_round(updates)
        if result.judged:
            self.detection.count(updates)

        record = self._round_record(updates)
        record["bytes_down"] = self.scheduler.events["downloads"] * download_bytes
        record["bytes_up"] = sum(arrival.upload.nbytes for arrival in arrivals)
        if record["attacked"]:
            self.lifespan.last_attacked = self.round
        if reason := self.diverged or result.skipped:
            record["skipped"] = reason
        if self.over or self.round % self.scenario.evaluate.every == 0:
            with self.phases("evaluation"):
                self.metrics = self.server.evaluate(self.round, self.scheduler.states, self.workers)
            self.metrics |= self.lifespan.metrics(self.round, self.metrics)
            if (privacy := account(self.setup, self.round)) and privacy.epsilon is not None:
                self.metrics["epsilon"] = privacy.epsilon
            record |= self.metrics
        return record, updates

    def _collect_and_judge(self) -> tuple[list[Arrival], list[Sent], ChainResult, list[float]]:
        """The round stays open while a rule lacks updates and more can be had."""
        protocol = self.scenario.protocol
        one_slot = any(s.one_slot_each and self.round in s.rounds for s in self.scenario.defense)
        new = protocol.collect(self.scheduler, self.protocol_state, one_slot)
        arrivals: list[Arrival] = []
        sent: list[Sent] = []
        while True:
            with self.phases("attacks"):
                sent += self.upload_attacks.as_sent(self.round, new)
            arrivals += new
            with self.phases("aggregation"):
                result, norms = self.aggregator.judge(
                    self.round, arrivals, sent, self.protocol_state
                )
            lacking = result.shortfall
            if not (new := protocol.collect_more(self.scheduler, lacking, arrivals) if lacking else []):
                return arrivals, sent, result, norms

    def _watch_for_divergence(self, arrivals: list[Arrival], result: ChainResult) -> None:
        """A few clients sending NaN are an attack; when nobody sends anything else, it is over."""
        if result.passed[NON_FINITE]:
            self.broken_clients.clear()
            return
        self.broken_clients.update(arrival.job.client for arrival in arrivals)
        enough = max(FEWEST_DIVERGED_CLIENTS, self.scenario.protocol.at_once)
        if len(self.broken_clients) >= min(enough, len(self.setup.population)):
            self.diverged = "every update is non-finite"

    def _update_records(
        self, arrivals: Sequence[Arrival], sent: list[Sent], norms: list[float], result: ChainResult
    ) -> list[UpdateRecord]:
        records, any_judge = [], result.judged
        for arrival, one, norm, stage in zip(
            arrivals, sent, norms, result.rejected_by, strict=True
        ):
            job = arrival.job
            accepted = stage is None if any_judge or stage == NON_FINITE else None
            staleness = self.round - job.dispatched_round
            times = job.dispatched_round, job.dispatched_at, job.arrives_at, staleness
            upload = norm, arrival.loss, one.attack, one.fell_back
            curve = arrival.report and arrival.report.get("losses")
            judged = accepted, stage, None if curve is None else list(map(float, curve))
            records.append(UpdateRecord(self.round, job.client, *times, *upload, *judged))
        return records

    def _round_record(self, updates: list[UpdateRecord]) -> RoundRecord:
        return {
            "round": self.round,
            "virtual_time": self.scheduler.clock.now,
            "updates": len(updates),
            "attacked": sum(update.attack is not None for update in updates),
            "fell_back": sum(update.fell_back for update in updates),
            "rejected": sum(update.rejected_by is not None for update in updates),
            "dropped": self.scheduler.events["dropped"],
            "late": self.scheduler.events["late"],
            "staleness": fmean(update.staleness for update in updates) if updates else None,
        }

    def snapshot(self) -> State:
        """Taken between rounds, when no buffer is half full."""
        return {
            "round": self.round,
            "server": self.server.snapshot(),
            "fleet": self.scheduler.snapshot(),
            "aggregator": self.aggregator.snapshot(),
            "forger": self.upload_attacks.snapshot(),
            "protocol": self.protocol_state,
            "metrics": self.metrics,
            "lifespan": asdict(self.lifespan),
            "detection": asdict(self.detection),
            "broken_clients": sorted(self.broken_clients),
        }

    def restore(self, state: State) -> None:
        self.round = state["round"]
        self.server.restore(state["server"])
        self.scheduler.restore(state["fleet"])
        self.aggregator.restore(state["aggregator"])
        self.upload_attacks.restore(state["forger"])
        self.protocol_state, self.metrics = state["protocol"], state["metrics"]
        self.lifespan = Lifespan(**state["lifespan"])
        self.detection = Detection(**state["detection"])
        self.broken_clients = set(state["broken_clients"])
