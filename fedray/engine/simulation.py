"""The event loop: collect a round's uploads, defend, update, evaluate."""

from collections.abc import Sequence
from dataclasses import asdict
from statistics import fmean

from fedray.core.arrays import State
from fedray.core.phases import Phases
from fedray.engine.aggregation import Aggregator
from fedray.engine.fleet import Fleet
from fedray.engine.forgery import Forger, Sent
from fedray.engine.jobs import Arrival, Workers
from fedray.engine.lifespan import Lifespan
from fedray.engine.privacy import account
from fedray.engine.records import Detection, RoundRecord, UpdateRecord
from fedray.engine.setup import Setup
from fedray.policies.chain import NON_FINITE, Verdict
from fedray.tasks.task import Metrics

FEWEST_WITNESSES = 10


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
        self.fleet = Fleet(setup, workers, self.server.result_bytes, self.phases)
        self.aggregator = Aggregator(setup, self.server, self.fleet)
        self.forger = Forger(setup, self.server.layout.size)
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
        self.fleet.open_round(self.round, self.server.version, self.metrics)
        download_bytes = self.server.version.nbytes
        arrivals, sent, verdict, norms = self._collect_and_judge()
        self._watch_for_divergence(arrivals, verdict)
        with self.phases("aggregation"):
            if not self.aggregator.apply(self.round, arrivals, verdict):
                self.diverged = "the model would no longer be finite"
        self.fleet.tray.clear()
        self.forger.close_round()
        self.fleet.tell(verdict.feedback)
        for stage, count in verdict.passed.items():
            self.passed[stage] = self.passed.get(stage, 0) + count
        updates = self._update_records(arrivals, sent, norms, verdict)
        self.fleet.dispatcher.plot.close_round(updates)
        if verdict.judged:
            self.detection.count(updates)

        record = self._round_record(updates)
        record["bytes_down"] = self.fleet.events["downloads"] * download_bytes
        record["bytes_up"] = sum(arrival.upload.nbytes for arrival in arrivals)
        if record["attacked"]:
            self.lifespan.last_attacked = self.round
        if reason := self.diverged or verdict.skipped:
            record["skipped"] = reason
        if self.over or self.round % self.scenario.evaluate.every == 0:
            with self.phases("evaluation"):
                self.metrics = self.server.evaluate(self.round, self.fleet.states, self.workers)
            self.metrics |= self.lifespan.metrics(self.round, self.metrics)
            if (privacy := account(self.setup, self.round)) and privacy.epsilon is not None:
                self.metrics["epsilon"] = privacy.epsilon
            record |= self.metrics
        return record, updates

    def _collect_and_judge(self) -> tuple[list[Arrival], list[Sent], Verdict, list[float]]:
        """The round stays open while a rule lacks updates and more can be had."""
        protocol = self.scenario.protocol
        one_slot = any(s.one_slot_each and self.round in s.rounds for s in self.scenario.defense)
        new = protocol.collect(self.fleet, self.protocol_state, one_slot)
        arrivals: list[Arrival] = []
        sent: list[Sent] = []
        while True:
            with self.phases("attacks"):
                sent += self.forger.as_sent(self.round, new)
            arrivals += new
            with self.phases("aggregation"):
                verdict, norms = self.aggregator.judge(
                    self.round, arrivals, sent, self.protocol_state
                )
            lacking = verdict.shortfall
            if not (new := protocol.collect_more(self.fleet, lacking, arrivals) if lacking else []):
                return arrivals, sent, verdict, norms

    def _watch_for_divergence(self, arrivals: list[Arrival], verdict: Verdict) -> None:
        """A few clients sending NaN are an attack; when nobody sends anything else, it is over."""
        if verdict.passed[NON_FINITE]:
            self.broken_clients.clear()
            return
        self.broken_clients.update(arrival.job.client for arrival in arrivals)
        witnesses = max(FEWEST_WITNESSES, self.scenario.protocol.at_once)
        if len(self.broken_clients) >= min(witnesses, len(self.setup.population)):
            self.diverged = "every update is non-finite"

    def _update_records(
        self, arrivals: Sequence[Arrival], sent: list[Sent], norms: list[float], verdict: Verdict
    ) -> list[UpdateRecord]:
        records, any_judge = [], verdict.judged
        for arrival, one, norm, stage in zip(
            arrivals, sent, norms, verdict.rejected_by, strict=True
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
            "virtual_time": self.fleet.clock.now,
            "updates": len(updates),
            "attacked": sum(update.attack is not None for update in updates),
            "fell_back": sum(update.fell_back for update in updates),
            "rejected": sum(update.rejected_by is not None for update in updates),
            "dropped": self.fleet.events["dropped"],
            "late": self.fleet.events["late"],
            "staleness": fmean(update.staleness for update in updates) if updates else None,
        }

    def snapshot(self) -> State:
        """Taken between rounds, when no buffer is half full."""
        return {
            "round": self.round,
            "server": self.server.snapshot(),
            "fleet": self.fleet.snapshot(),
            "aggregator": self.aggregator.snapshot(),
            "forger": self.forger.snapshot(),
            "protocol": self.protocol_state,
            "metrics": self.metrics,
            "lifespan": asdict(self.lifespan),
            "detection": asdict(self.detection),
            "broken_clients": sorted(self.broken_clients),
        }

    def restore(self, state: State) -> None:
        self.round = state["round"]
        self.server.restore(state["server"])
        self.fleet.restore(state["fleet"])
        self.aggregator.restore(state["aggregator"])
        self.forger.restore(state["forger"])
        self.protocol_state, self.metrics = state["protocol"], state["metrics"]
        self.lifespan = Lifespan(**state["lifespan"])
        self.detection = Detection(**state["detection"])
        self.broken_clients = set(state["broken_clients"])
