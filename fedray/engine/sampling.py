"""Which client gets the next job."""

import numpy as np

from fedray.config.setup import Setup
from fedray.core.arrays import Array
from fedray.core.streams import stream

REJECTION_DRAWS = 8


class ClientSampler:
    def __init__(self, setup: Setup) -> None:
        self.scenario, self.population = setup.scenario, setup.population
        self.busy: Array = np.zeros(len(setup.population), dtype=bool)

    def open_round(self, round_: int, quotas: dict[int, int]) -> None:
        """`quotas` says, by attacker group, how many of its clients are forced in."""
        self.rng, self.quotas = stream(self.scenario.seed, "select", round_), quotas
        groups = enumerate(self.scenario.attackers)
        self.absent = [index for index, group in groups if round_ < group.joins]

    def poisson_count(self, expected: int) -> int:
        """A binomial number of uniform draws is the same as sampling each client by itself."""
        population = self.population
        excluded = sum(len(population.members(group)) for group in {*self.absent, *self.quotas})
        drawn = self.rng.binomial(len(population) - excluded, expected / len(population))
        return int(drawn) + sum(self.quotas.values())

    def idle_count(self) -> int:
        return int((~self.busy & ~np.isin(self.population.attacker_group, self.absent)).sum())

    def draw(self) -> int:
        """Forced attackers first. Then any idle client whose group has joined and has no quota."""
        for group, left in self.quotas.items():
            members = self.population.members(group)
            if left and len(idle := members[~self.busy[members]]):
                self.quotas[group] -= 1
                return int(self.rng.choice(idle))
        group_of, excluded = self.population.attacker_group, [*self.absent, *self.quotas]
        # Rejection sampling spares a scan of a large population.
        for _ in range(REJECTION_DRAWS):
            client = int(self.rng.random() * len(self.busy))
            if not self.busy[client] and not (excluded and group_of[client] in excluded):
                return client
        idle = np.flatnonzero(~self.busy)
        allowed = idle[~np.isin(group_of[idle], excluded)] if excluded else idle
        if not len(allowed):
            # A slot is never left empty for the sake of a quota.
            allowed = idle[~np.isin(group_of[idle], self.absent)]
        return int(allowed[self.rng.integers(len(allowed))])
