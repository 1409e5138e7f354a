"""Who is sent the next job, whether it is attacked, and when it will be back."""

from collections.abc import Mapping
from math import isfinite

import numpy as np

from fedray.core.arrays import Array
from fedray.core.errors import RunError
from fedray.core.streams import stream
from fedray.core.jobs import Job
from fedray.engine.attack_scheduler import AttackScheduler
from fedray.config.population import NONE
from fedray.config.setup import Setup

BLIND_DRAWS = 8
TIME_DIGITS = 9


class Dispatcher:
    def __init__(self, setup: Setup) -> None:
        self.setup, self.attack_scheduler = setup, AttackScheduler(setup)
        self.job_counts: Array = np.zeros(len(setup.population), dtype=np.int64)
        self.busy: Array = np.zeros(len(setup.population), dtype=bool)
        self.serial = 0

    def open_round(self, round_: int, now: float, metrics: Mapping[str, float]) -> None:
        scenario = self.setup.scenario
        self.round, self.rng = round_, stream(scenario.seed, "select", round_)
        self.attack_scheduler.open_round(round_, metrics)
        self.quotas = self.attack_scheduler.quotas(round_, now)
        self.absent = [
            attacker_group for attacker_group, group in enumerate(scenario.attackers) if round_ < group.joins
        ]

    def poisson_count(self, expected: int) -> int:
        """A binomial count of uniform draws takes each client by itself, with one chance."""
        population = self.setup.population
        barred = sum(len(population.members(attacker_group)) for attacker_group in {*self.absent, *self.quotas})
        drawn = self.rng.binomial(len(population) - barred, expected / len(population))
        return int(drawn) + sum(self.quotas.values())

    def idle_count(self) -> int:
        return int((~self.busy & ~np.isin(self.setup.population.attacker_group, self.absent)).sum())

    def dispatch(self, now: float, deadline: float | None) -> Job:
        setup, client = self.setup, self._next_client()
        number = int(self.job_counts[client])
        self.job_counts[client] += 1
        self.busy[client] = True
        self.serial += 1

        attacker_group = int(setup.population.attacker_group[client])
        entry = None if attacker_group == NONE else self.attack_scheduler.entry_for(attacker_group, client, number, self.round, now)
        seconds, dropped = self._fate(client, number, attacked=entry is not None)
        progress, arrives_at = 0.0, now + seconds
        if entry is not None:
            line = setup.entry_of(client, entry)
            progress = line.progress(self.round, now, setup.scenario.rounds)
            for attack in line.attacks_at(progress):
                if attack.overrides("delay"):
                    seconds = float(attack.delay(now, seconds))
                    if not isfinite(seconds):
                        raise RunError(f"the attack {attack.kind} gave a delay of {seconds}.")
                    seconds = max(0.0, seconds)
                    # Rounded, so that those who aim at one moment all hit it.
                    arrives_at = max(now, round(now + seconds, TIME_DIGITS))
        job = Job(arrives_at, self.serial, client, number, self.round, now, entry, progress, None)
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

    def _next_client(self) -> int:
        """Forced attackers first; then uniform over the idle, without the groups that are
        absent or have a quota. Drawing blindly spares a scan of a large population.
        """
        population = self.setup.population
        for attacker_group, left in self.quotas.items():
            members = population.members(attacker_group)
            if left and len(idle := members[~self.busy[members]]):
                self.quotas[attacker_group] -= 1
                return int(self.rng.choice(idle))
        barred = [*self.absent, *self.quotas]
        for _ in range(BLIND_DRAWS):
            client = int(self.rng.random() * len(self.busy))
            if not self.busy[client] and not (barred and population.attacker_group[client] in barred):
                return client
        idle = np.flatnonzero(~self.busy)
        allowed = idle[~np.isin(population.attacker_group[idle], barred)] if barred else idle
        if not len(allowed):
            # A slot is never left empty for the sake of a quota.
            allowed = idle[~np.isin(population.attacker_group[idle], self.absent)]
        return int(allowed[self.rng.integers(len(allowed))])
