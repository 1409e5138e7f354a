"""The event loop: collect a round's uploads, attack, defend, update the model, evaluate."""

from dataclasses import asdict

from fedray.config.setup import Setup
from fedray.core.arrays import Array, State
from fedray.core.jobs import Workers
from fedray.core.phases import Phases
from fedray.core.records import RoundRecord, UpdateRecord
from fedray.engine.adversary import UploadAttacks
from fedray.engine.aggregation import Aggregator
from fedray.engine.best_model import BestModel
from fedray.engine.evaluator import Evaluator
from fedray.engine.scheduler import Scheduler
from fedray.engine.work_queue import WorkQueue
from fedray.evaluation.detection import Detection
from fedray.exchanges.base import Evaluation, exchange_of
from fedray.policies.defenses.chain import NON_FINITE, ChainResult

FEWEST_DIVERGED_CLIENTS = 10


class Simulation:
    def __init__(self, setup: Setup, workers: Workers) -> None:
        self.setup, self.scenario, self.workers = setup, setup.scenario, workers
        self.exchange = exchange = exchange_of(setup).server(setup)
        workers.load(exchange.clients(), max(exchange.result_bytes, exchange.version.nbytes))
        self.phases, self.queue = Phases(), WorkQueue(setup, workers, exchange.result_bytes)
        self.scheduler = Scheduler(setup, self.queue, self.phases)
        self.evaluator = Evaluator(setup, self.queue, self.phases, exchange.version.nbytes)
        metric, split = self.scenario.evaluate.keep_best, self.scenario.evaluate.split
        self.best_model = BestModel(metric, split, exchange) if metric else None
        self.protocol_state: State = {}
        self.aggregator = Aggregator(setup, exchange, self.scheduler, self.protocol_state)
        self.upload_attacks = UploadAttacks(setup, exchange.layout.size, self.aggregator)
        self.vectors: dict[int, Array] = {}
        """The updates of recorded rounds. Whoever stores them empties it."""
        self.detection = Detection()
        self.round = 0
        """Rounds that have ended."""
        self.passed: dict[str, int] = {}
        """How many updates each filter has let through. The telemetry reads and resets it."""
        self.non_finite_clients: set[int] = set()
        """Who has sent a non-finite update since the last finite one came."""
        self.diverged: str | None = None

    @property
    def over(self) -> bool:
        return self.round >= self.scenario.rounds or self.diverged is not None

    def play_round(self) -> None:
        """Its records come from `evaluator.finished`, once it has been evaluated."""
        download = self.exchange.version
        self.queue.open_round(self.round + 1, download)
        self.round += 1
        self.scheduler.open_round(self.round, self.evaluator.latest_metrics)
        self.aggregator.open_round(self.round)
        result, chain_state, norms = self._collect_and_judge()
        if (recorded := self.scenario.record.updates) and self.round in recorded:
            rows = self.scheduler.buffer.rows[:, : self.exchange.layout.size]
            self.vectors[self.round] = rows.cpu().numpy().copy()
        self._check_divergence(result)
        if any(upload.attack for upload in self.scheduler.uploads):
            self.exchange.expect_poison()
        with self.phases("aggregation"):
            if not self.aggregator.apply(result, chain_state):
                self.diverged = "the model would no longer be finite"

        logged = {name: values.tolist() for name, values in result.logged.items()}
        columns = {name: values for name, values in logged.items() if isinstance(values, list)}
        updates = self._update_records(result, norms, columns)
        record = self._round_record(updates, download.nbytes)
        record |= {name: value for name, value in logged.items() if name not in columns}
        if reason := self.diverged or result.skipped:
            record["skipped"] = reason
        self.aggregator.close_round()
        self.scheduler.close_round(result.feedback)
        self.scheduler.attacks.close_round(updates)
        self.upload_attacks.close_round(updates)
        for stage, count in result.passed.items():
            self.passed[stage] = self.passed.get(stage, 0) + count
        if result.judged:
            self.detection.count(updates)
        self.evaluator.add(record, updates, self._evaluation(), self.exchange.version)
        if self.over and self.best_model:
            self.evaluator.latest_metrics()
            self.evaluator.conclude(self.best_model.restore_best(), self.exchange.version)

    def _evaluation(self) -> Evaluation | None:
        settings, states = self.scenario.evaluate, self.scheduler.states
        if not self.over and self.round % settings.every:
            return None
        if self.best_model:
            return self.best_model.evaluation(self.round, states)
        return self.exchange.evaluation(self.round, states, settings.split, self.over)

    def _collect_and_judge(self) -> tuple[ChainResult, State, list[float]]:
        """The round stays open while a rule lacks updates and more can be had."""
        protocol, scheduler, judged = self.scenario.protocol, self.scheduler, 0
        one_slot = any(s.one_slot_each and self.round in s.rounds for s in self.scenario.defense)
        protocol.collect(scheduler, self.protocol_state, one_slot)
        while True:
            scheduler.gather()
            with self.phases("attacks"):
                uploads, rows = scheduler.uploads[judged:], scheduler.buffer.rows[judged:]
                self.upload_attacks.rewrite(self.round, uploads, rows)
            with self.phases("aggregation"):
                result, chain_state, norms = self.aggregator.judge()
            judged = len(scheduler.arrived)
            if result.shortfall:
                protocol.collect_more(scheduler, result.shortfall)
            if len(scheduler.arrived) == judged:
                return result, chain_state, norms

    def _check_divergence(self, result: ChainResult) -> None:
        """A few clients sending NaN are an attack. If nobody sends anything else, the run ends."""
        if result.passed[NON_FINITE]:
            self.non_finite_clients.clear()
            return
        self.non_finite_clients.update(job.client for job in self.scheduler.arrived)
        enough = max(FEWEST_DIVERGED_CLIENTS, self.scenario.protocol.at_once)
        if len(self.non_finite_clients) >= min(enough, len(self.setup.population)):
            self.diverged = "every update is non-finite"

    def _update_records(
        self, result: ChainResult, norms: list[float], columns: dict[str, list[float]]
    ) -> list[UpdateRecord]:
        records: list[UpdateRecord] = []
        any_filter = result.judged
        for upload, norm, stage in zip(
            self.scheduler.uploads, norms, result.rejected_by, strict=True
        ):
            job = upload.job
            accepted = stage is None if any_filter or stage == NON_FINITE else None
            staleness = self.round - job.dispatched_round
            times = job.dispatched_round, job.dispatched_at, job.arrives_at, staleness
            sent = norm, upload.loss, upload.attack, upload.fell_back
            curve = upload.report.get("losses") if upload.report else None
            judged = accepted, stage, None if curve is None else list(map(float, curve))
            logged = {name: own[len(records)] for name, own in columns.items()} if columns else None
            records.append(
                UpdateRecord(self.round, job.client, *times, *sent, *judged, job.serial, logged)
            )
        return records

    def _round_record(self, updates: list[UpdateRecord], download_bytes: int) -> RoundRecord:
        events = self.scheduler.events
        return {
            "round": self.round,
            "virtual_time": self.scheduler.now,
            "updates": len(updates),
            "attacked": sum(update.attack is not None for update in updates),
            "fell_back": sum(update.fell_back for update in updates),
            "rejected": sum(update.rejected_by is not None for update in updates),
            "dropped": events["dropped"],
            "late": events["late"],
            "staleness": sum(one.staleness for one in updates) / len(updates) if updates else None,
            "bytes_down": events["downloads"] * download_bytes,
            "bytes_up": self.scheduler.buffer.rows.nbytes,
        }

    def snapshot(self) -> State:
        """Taken between rounds, when the update buffer is empty and no evaluation is pending."""
        return {
            "round": self.round,
            "exchange": self.exchange.snapshot(),
            "scheduler": self.scheduler.snapshot(),
            "aggregator": self.aggregator.snapshot(),
            "upload_attacks": self.upload_attacks.snapshot(),
            "protocol": self.protocol_state,
            "evaluator": self.evaluator.snapshot(),
            "best": self.best_model and self.best_model.best,
            "detection": asdict(self.detection),
            "non_finite_clients": self.non_finite_clients,
        }

    def restore(self, state: State) -> None:
        self.round = state["round"]
        self.exchange.restore(state["exchange"])
        self.scheduler.restore(state["scheduler"])
        self.aggregator.restore(state["aggregator"])
        self.upload_attacks.restore(state["upload_attacks"])
        self.protocol_state.update(state["protocol"])
        self.evaluator.restore(state["evaluator"])
        if self.best_model:
            self.best_model.best = state["best"]
        self.detection = Detection(**state["detection"])
        self.non_finite_clients = state["non_finite_clients"]
