"""A run's Prometheus metrics, labelled by run and never by client."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from math import inf

import numpy as np
from prometheus_client import Metric
from prometheus_client.samples import Sample
from prometheus_client.utils import floatToGoString

from fedray.core.records import ROUND_FIELDS, RoundRecord, UpdateRecord
from fedray.policies.defenses.chain import NON_FINITE
from fedray.runs.progress import Progress, Telemetry

STATUSES = ("running", "paused", "finished", "diverged", "interrupted", "failed")
BUCKETS = {
    "update_staleness_rounds": (0, 1, 2, 4, 8, 16, 32, 64, 128, 256, inf),
    "update_norm": (*(float(f"{step}e{power}") for power in range(-3, 4) for step in (1, 3)), inf),
}
KNOWN = {
    "round": ("gauge", "Rounds that have ended."),
    "planned_rounds": ("gauge", "Rounds that the scenario asks for."),
    "run_status": ("gauge", "1 for the run's status, 0 for the others."),
    "virtual_time_seconds": ("gauge", "The simulated clock."),
    "active_attackers": ("gauge", "Clients whose attacked update arrived in the latest round."),
    "updates": ("counter", "Updates that arrived."),
    "attacked_updates": ("counter", "Attacked updates that arrived."),
    "accepted_updates": ("counter", "Updates that a stage judged and let through."),
    "rejected_updates": ("counter", "Updates that a stage rejected."),
    "lost_jobs": ("counter", "Simulated jobs that never came back."),
    "transferred_bytes": ("counter", "Simulated traffic."),
    "update_staleness_rounds": ("histogram", "Staleness on arrival."),
    "update_norm": ("histogram", "Norms of the finite uploads."),
    "phase_seconds": ("counter", "The server's real time, by phase."),
    "actors": ("gauge", "Client actors at work."),
    "actor_seconds": ("counter", "Real time, summed over the client actors."),
    "actor_busy_seconds": ("counter", "The part of that time which they spent on jobs."),
    "queued_jobs": ("gauge", "Training and evaluation jobs that wait for an actor."),
    "actor_restarts": ("counter", "Client actors that were lost, for Ray to start again."),
    "gpu_memory_bytes": ("gauge", "GPU memory that the client actors hold."),
    "epsilon": ("gauge", "The client-level privacy loss so far."),
}
SUFFIXES = {"gauge": "", "counter": "_total"}


class RunMetrics:
    def __init__(self, run: str, planned_rounds: int) -> None:
        self.run = run
        self.values: dict[tuple[str, ...], float] = defaultdict(float)
        """Values by metric name, followed by a label's key and value if there is one."""
        self.counts = {name: np.zeros(len(edges), dtype=int) for name, edges in BUCKETS.items()}
        self.sums = dict.fromkeys(BUCKETS, 0.0)
        self.values["planned_rounds",] = planned_rounds
        for key in (("round",), ("rejected_updates", "stage", NON_FINITE)):
            self.values[key] = 0
        self.set_status("running")

    def set_status(self, status: str) -> None:
        for name in STATUSES:
            self.values["run_status", "status", name] = name == status

    def record(self, progress: Progress) -> None:
        for record in progress.rounds:
            self._round(record)
        self._updates(progress.updates, progress.telemetry.round)
        self._telemetry(progress.telemetry)

    def _round(self, record: RoundRecord) -> None:
        values = self.values
        values["round",], values["virtual_time_seconds",] = record["round"], record["virtual_time"]
        values["updates",] += record["updates"]
        values["attacked_updates",] += record["attacked"]
        for reason in ("dropped", "late"):
            values["lost_jobs", "reason", reason] += record[reason]
        for direction in ("up", "down"):
            values["transferred_bytes", "direction", direction] += record[f"bytes_{direction}"]
        for name in record.keys() - ROUND_FIELDS:
            if "." in name or not name.startswith("client_"):
                values[_metric_name(name),] = np.nan if record[name] is None else record[name]

    def _updates(self, updates: list[UpdateRecord], last_round: int) -> None:
        active = {one.client for one in updates if one.round == last_round and one.attack}
        self.values["active_attackers",] = len(active)
        logged: dict[tuple[str, ...], list[float]] = defaultdict(list)
        for update in (one for one in updates if one.logged and one.round == last_round):
            for name, value in (update.logged or {}).items():
                key = (
                    f"{_metric_name(name)}_mean",
                    "updates",
                    "attacked" if update.attack else "honest",
                )
                logged[key] += [] if np.isnan(value) else [value]
        self.values |= {key: sum(found) / len(found) for key, found in logged.items() if found}
        for update in updates:
            if update.rejected_by:
                self.values["rejected_updates", "stage", update.rejected_by] += 1
        for name, field in (("update_staleness_rounds", "staleness"), ("update_norm", "norm")):
            found = np.array([getattr(update, field) for update in updates], dtype=float)
            found = found[np.isfinite(found)]
            places = np.searchsorted(BUCKETS[name], found)
            self.counts[name] += np.bincount(places, minlength=len(BUCKETS[name]))
            self.sums[name] += found.sum()

    def _telemetry(self, telemetry: Telemetry) -> None:
        values = self.values
        for phase, seconds in telemetry.seconds.items():
            values["phase_seconds", "phase", phase] += seconds
        for stage, count in telemetry.passed.items():
            values["accepted_updates", "stage", stage] += count
        for name, rate in telemetry.detection.items():
            if rate is not None:
                values[_metric_name(f"detection_{name}"),] = rate
        values["actors",], values["gpu_memory_bytes",] = telemetry.actors, telemetry.gpu_bytes
        values["actor_restarts",] += telemetry.actor_restarts
        values["actor_seconds",] += telemetry.actors * sum(telemetry.seconds.values())
        values["actor_busy_seconds",] += telemetry.busy_seconds
        values["queued_jobs",] = telemetry.queued_jobs

    def samples(self, time: float | None = None) -> Iterator[tuple[str, Sample]]:
        """Yield each sample with the name of its metric family."""

        def sample(name: str, suffix: str, value: float, **labels: str) -> tuple[str, Sample]:
            return name, Sample(f"fedray_{name}{suffix}", {"run": self.run, **labels}, value, time)

        for (name, *label), value in self.values.items():
            labels = {label[0]: label[1]} if label else {}
            yield sample(name, SUFFIXES[_describe(name)[0]], float(value), **labels)
        for name, edges in BUCKETS.items():
            for edge, count in zip(edges, self.counts[name].cumsum().tolist(), strict=True):
                yield sample(name, "_bucket", count, le=floatToGoString(edge))
            yield sample(name, "_count", int(self.counts[name].sum()))
            yield sample(name, "_sum", self.sums[name])


def _metric_name(column: str) -> str:
    """What a user logs must not take the name of one of fedray's own metrics."""
    name = re.sub(r"[^a-zA-Z0-9_]", "_", column)
    suffixless = re.sub("_(total|bucket|count|sum)$", "", name)
    return f"logged_{name}" if suffixless in KNOWN and name != "epsilon" else name


def _describe(name: str) -> tuple[str, str]:
    return KNOWN.get(name, ("gauge", f"The latest {name.replace('_', ' ')}."))


def families(samples: Iterable[tuple[str, Sample]]) -> list[Metric]:
    found: dict[str, Metric] = {}
    for name, sample in samples:
        if name not in found:
            kind, meaning = _describe(name)
            found[name] = Metric(f"fedray_{name}", meaning, kind)
        found[name].samples.append(sample)
    for metric in found.values():
        # OpenMetrics needs each series contiguous and in time order, which a stable sort keeps.
        metric.samples.sort(
            key=lambda one: [pair for pair in one.labels.items() if pair[0] != "le"]
        )
    return list(found.values())
