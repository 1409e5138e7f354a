"""The simulated clients, stored as a few numbers each so that a million fit in memory."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from fedray.config.availability import Timetable
from fedray.config.groups import Group
from fedray.config.job_times import usual_latencies
from fedray.config.scenario import Scenario
from fedray.core.arrays import Array
from fedray.core.errors import InputError, under
from fedray.core.streams import stream
from fedray.tasks.partitions import ByColumn, Value
from fedray.tasks.task import Task

NONE = -1


@dataclass(frozen=True)
class Population:
    rows: Array
    """Training row indices, grouped by client and sorted within each. Only attackers with
    `holds_share: false` have rows that another client has too."""
    starts: Array
    group: Array
    """Each client's index in `clients.groups`, or NONE."""
    attacker_group: Array
    """Each client's index in `attackers`, or NONE."""
    latency: Array
    attack_latency: Array
    """The usual latency of a client's attacked jobs."""
    bandwidth: Array | None = None
    timetable: Timetable | None = None
    always_online: Array | None = None
    """A mask of the clients that ignore the timetable."""

    def session(self, clients: Array | int, now: float) -> tuple[Array, Array]:
        """As `Timetable.session`."""
        assert self.timetable is not None and self.always_online is not None
        (starts, ends), always = self.timetable.session(clients, now), self.always_online[clients]
        return np.where(always, now, starts), np.where(always, np.inf, ends)

    def __len__(self) -> int:
        return len(self.group)

    @cached_property
    def sizes(self) -> Array:
        return np.diff(self.starts)

    @cached_property
    def _members(self) -> list[Array]:
        return [
            np.flatnonzero(self.attacker_group == index)
            for index in range(self.attacker_group.max() + 1)
        ]

    def members(self, index: int) -> Array:
        return self._members[index] if index < len(self._members) else np.arange(0)

    def rows_of(self, client: int) -> Array:
        return self.rows[self.starts[client] : self.starts[client + 1]]

    @property
    def attackers_rows(self) -> Array:
        return np.unique(self.rows[(self.attacker_group != NONE).repeat(self.sizes)])


def populate(scenario: Scenario, task: Task) -> Population:
    clients, seed, count = scenario.clients, scenario.seed, scenario.clients.count
    assert count is not None
    if count > len(task.splits["train"]):
        message = f"{len(task.splits['train'])} training rows are too few for {count} clients."
        raise InputError(message, ("clients", "count"))
    with under("attackers"):
        shareless = _without_share(scenario, count)
    sharing = np.flatnonzero(~shareless)
    with under("clients", "partition"):
        partition_owners = clients.partition.owners(task, len(sharing), stream(seed, "partition"))
        partition_owners = _checked_owners(partition_owners, task, len(sharing))
    owners = np.append(sharing, count)[partition_owners]
    rows, sizes = _rows_by_client(owners, shareless, seed)
    holders = partial(_holders, scenario, task, owners, count)
    with under("clients", "groups"):
        group = _assign(clients.groups, sizes, stream(seed, "groups"), holders)
    with under("attackers"):
        attackers = _assign(scenario.attackers, sizes, stream(seed, "attackers"), holders)
    latencies = usual_latencies(scenario, task, sizes, group, attackers)
    starts = np.concatenate([[0], sizes.cumsum()])
    always = [index for index, one in enumerate(scenario.attackers) if one.always_online]
    timetable = _timetable(scenario, count)
    online = timetable, np.isin(attackers, always) if timetable else None
    return Population(rows, starts, group, attackers, *latencies, _rates(scenario, count), *online)


def _rates(scenario: Scenario, count: int) -> Array | None:
    if (bandwidth := scenario.clients.bandwidth) is None:
        return None
    with under("clients", "bandwidth"):
        return bandwidth.rates(count, stream(scenario.seed, "bandwidth"))


def _timetable(scenario: Scenario, count: int) -> Timetable | None:
    if (availability := scenario.clients.availability) is None:
        return None
    with under("clients", "availability"):
        timetable = availability.timetable(count, stream(scenario.seed, "availability"))
        if np.isinf(timetable.starts).all():
            raise InputError("no client is ever online.")
    return timetable


def _without_share(scenario: Scenario, count: int) -> Array:
    """A mask of the attackers to which the partition gives no rows."""
    groups = scenario.attackers
    shareless = [index for index, group in enumerate(groups) if not group.holds_share]
    if not shareless:
        return np.zeros(count, dtype=bool)
    key = shareless[0], "holds_share"
    if isinstance(scenario.clients.partition, ByColumn):
        raise InputError("with a partition `by` a column, each client is one of its values.", key)
    for index, group in enumerate(groups):
        if group.clients.min_rows > 1 or group.clients.values:
            message = "can't go by rows: with `holds_share: false`, attackers are chosen first."
            raise InputError(message, (index, "clients"))
    # No group is selected by its rows, so the draw after the partition gives the same clients.
    assigned = _assign(groups, np.ones(count), stream(scenario.seed, "attackers"), lambda _: [])
    mask = np.isin(assigned, shareless)
    if mask.all():
        raise InputError("no client is left to hold the training rows.", key)
    return mask


def _rows_by_client(owners: Array, shareless: Array, seed: int) -> tuple[Array, Array]:
    """The row indices grouped by client, and each client's number of rows."""
    count, total = len(shareless), len(owners)
    attackers = np.flatnonzero(shareless)
    size = total // (count - len(attackers))
    samples = [
        np.sort(stream(seed, "sample", client).choice(total, size, replace=False))
        for client in attackers.tolist()
    ]
    owners = np.concatenate([owners, attackers.repeat(size)])
    sizes = np.bincount(owners, minlength=count)[:count]
    order = owners.argsort(kind="stable")[: sizes.sum()]
    return np.concatenate([np.arange(total), *samples])[order], sizes


def _holders(
    scenario: Scenario, task: Task, owners: Array, count: int, values: list[Value]
) -> list[int]:
    partition = scenario.clients.partition
    if not isinstance(partition, ByColumn):
        raise InputError("needs `clients.partition: {kind: by, column: ...}`.")
    holders = partition.holders(task, owners, values)
    if count in holders:
        message = "is not among those drawn for clients.count. Leave the count out."
        raise InputError(message, (holders.index(count),))
    return holders


def _assign(
    groups: Sequence[Group],
    sizes: Array,
    rng: np.random.Generator,
    holders: Callable[[list[Value]], list[int]],
) -> Array:
    """Each client's group index. Draws share one shuffle, so a larger fraction is a superset."""
    count = len(sizes)
    assigned = np.full(count, NONE, dtype=np.int16)
    for index, group in enumerate(groups):
        for place, client in enumerate(group.clients.ids or []):
            key = (index, "clients", "ids", place)
            if client >= count:
                raise InputError(f"there is no client {client}: ids run to {count - 1}.", key)
            if assigned[client] != NONE:
                raise InputError(f"client {client} is listed twice.", key)
            assigned[client] = index
        with under(index, "clients", "values"):
            values = group.clients.values
            for place, client in enumerate(holders(values) if values else []):
                # With fewer clients than values, one client may hold several of the group's.
                if assigned[client] not in (NONE, index):
                    raise InputError(f"its client, {client}, is in another group.", (place,))
                assigned[client] = index

    free = rng.permutation(count) if groups else np.arange(0)
    for index, group in enumerate(groups):
        eligible = free[(assigned[free] == NONE) & (sizes[free] >= group.clients.min_rows)]
        share = group.clients.fraction or 0
        wanted = group.clients.count or int(share * count + 0.5)
        if share and not wanted:
            message = f"{share} of {count} clients rounds to nobody. Give a `count`."
            raise InputError(message, (index, "clients"))
        if wanted > len(eligible):
            message = f"asks for {wanted} clients, but only {len(eligible)} are left."
            raise InputError(message, (index, "clients"))
        assigned[eligible[:wanted]] = index
    return assigned


def _checked_owners(found: Array, task: Task, clients: int) -> Array:
    owners, rows = np.asarray(found), len(task.splits["train"])
    is_whole = owners.shape == (rows,) and owners.dtype.kind in "iu"
    if not is_whole or owners.min() < 0 or owners.max() > clients:
        raise InputError(f"must give each of {rows} rows a whole number from 0 to {clients}.")
    sizes = np.bincount(owners.astype(np.int64), minlength=clients)[:clients]
    if not sizes.all():
        raise InputError(f"gives client {sizes.argmin()} no row.")
    return owners
