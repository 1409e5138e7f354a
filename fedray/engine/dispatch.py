"""Who is sent the next job, whether it is attacked, and when it will be back."""

import numpy as np

from fedray.core.arrays import Array
from fedray.core.streams import stream
from fedray.engine.jobs import Job
from fedray.engine.setup import Setup
from fedray.policies.schedule import first_match

BLIND_DRAWS = 8


class Dispatcher:
    def __init__(self, setup: Setup) -> None:
        self.setup = setup
        self.job_counts: Array = np.zeros(len(setup.population), dtype=np.int64)
        self.busy: Array = np.zeros(len(setup.population), dtype=bool)
        self.serial = 0
        self.open_round(1)

    def open_round(self, round_: int) -> None:
        self.round = round_
        self.rng = stream(self.setup.scenario.seed, "select", round_)

    def dispatch(self, now: float, deadline: float | None) -> Job:
        setup, client = self.setup, self._idle_client()
        number = int(self.job_counts[client])
        self.job_counts[client] += 1
        self.busy[client] = True
        self.serial += 1

        gang = setup.gang_of(client)
        entry = first_match(gang.schedule, self.round) if gang else None
        seconds, dropped = self._fate(client, number, attacked=entry is not None)
        job = Job(now + seconds, self.serial, client, number, self.round, now, entry, None)
        if dropped:
            # With no deadline, the server notices when the answer would have come.
            return job._replace(lost="dropped", arrives_at=now + (deadline or seconds))
        if deadline is not None and seconds > deadline:
            return job._replace(lost="late", arrives_at=now + deadline)
        return job

    def _fate(self, client: int, number: int, attacked: bool) -> tuple[float, bool]:
        scenario = self.setup.scenario
        latency, usual = self.setup.latency_of(client, attacked)
        rng = stream(scenario.seed, "fate", client, number)
        dropped = rng.random() < scenario.clients.drop_rate
        return latency.vary(usual, rng), dropped

    def _idle_client(self) -> int:
        """Uniform over the idle. Drawing blindly first spares a scan of a large population."""
        for _ in range(BLIND_DRAWS):
            client = int(self.rng.random() * len(self.busy))
            if not self.busy[client]:
                return client
        idle = np.flatnonzero(~self.busy)
        return int(idle[self.rng.integers(len(idle))])
