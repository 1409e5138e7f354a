"""Who holds which training rows. No row has two owners, and every client has a row."""

from typing import Annotated, ClassVar

import numpy as np
import pandas as pd

from fedray.core.arrays import Array
from fedray.core.errors import InputError, suggest
from fedray.core.kinds import Family, Kind
from fedray.core.settings import Count, Fraction, Positive
from fedray.tasks.task import Task

PARTITIONS = Family("partitions", "partition", default="iid")

Value = str | int | float
"""A value of the column that the data is partitioned by."""


class Partition(Kind):
    family: ClassVar[Family] = PARTITIONS

    def owners(self, task: Task, clients: int, rng: np.random.Generator) -> Array:
        """Each training row's client. The value `clients` marks a row that is left out."""
        raise NotImplementedError

    def default_clients(self, task: Task) -> int:
        return min(20, len(task.splits["train"]))

    def owner_column(self) -> str | None:
        return None


AnyPartition = Annotated[Partition, PARTITIONS]


def _classes(task: Task) -> Array:
    if not task.classifies:
        raise InputError("needs one class a row. Partition this data `by` a column.", ("kind",))
    return task.splits["train"].labels


def _classes_present(task: Task) -> tuple[Array, int]:
    """The labels numbered among the classes that have training rows, and how many those are."""
    present, labels = np.unique(_classes(task), return_inverse=True)
    return labels, len(present)


def _check_min_size(rows: int, clients: int, min_size: int) -> None:
    if clients * min_size > rows:
        message = f"{rows} training rows can't give {clients} clients {min_size} each."
        raise InputError(message, ("min_size",))


def _with_min_size(owners: Array, clients: int, min_size: int, rng: np.random.Generator) -> Array:
    """Clients below `min_size` take random rows from those that can spare them."""
    sizes = np.bincount(owners, minlength=clients)
    by_owner = np.lexsort((rng.random(len(owners)), owners))
    rank = np.arange(len(owners)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    takers = np.repeat(np.arange(clients), np.maximum(min_size - sizes, 0))
    owners[rng.choice(by_owner[rank >= min_size], len(takers), replace=False)] = takers
    return owners


def _sorted_shards(labels: Array, shards: int, rng: np.random.Generator) -> Array:
    """Each row's shard, when the rows are sorted by label and cut into equal parts."""
    shard = np.empty(len(labels), dtype=np.int64)
    by_label = np.lexsort((rng.random(len(labels)), labels))
    shard[by_label] = np.arange(len(labels)) * shards // len(labels)
    return shard


class Iid(Partition):
    """Rows are assigned at random, in shares that differ by at most one."""

    kind: str = "iid"

    def owners(self, task: Task, clients: int, rng: np.random.Generator) -> Array:
        return rng.permutation(len(task.splits["train"])) % clients


class Dirichlet(Partition):
    """Each class is shared out over the clients in proportions drawn from Dirichlet(alpha).

    Clients differ in their labels and in their sizes. One left below `min_size` takes random
    rows from those that can spare them.
    """

    kind: str = "dirichlet"
    alpha: Positive = 0.5
    """Small values give each class to few clients; large ones approach `iid`."""
    min_size: Count = 1

    def owners(self, task: Task, clients: int, rng: np.random.Generator) -> Array:
        labels = _classes(task)
        _check_min_size(len(labels), clients, self.min_size)
        owners = np.empty(len(labels), dtype=np.int64)
        for label in np.unique(labels):
            members = np.flatnonzero(labels == label)
            counts = rng.multinomial(len(members), rng.dirichlet(np.full(clients, self.alpha)))
            owners[rng.permutation(members)] = np.repeat(np.arange(clients), counts)
        return _with_min_size(owners, clients, self.min_size, rng)


class Quantity(Partition):
    """Clients differ in size only. Each gets `min_size` random rows, and the rest are shared out
    in proportions drawn from Dirichlet(alpha).

    Li et al., "Federated Learning on Non-IID Data Silos: An Experimental Study".
    """

    kind: str = "quantity"
    alpha: Positive = 0.5
    """Small values give most rows to few clients."""
    min_size: Count = 10

    def owners(self, task: Task, clients: int, rng: np.random.Generator) -> Array:
        rows = len(task.splits["train"])
        _check_min_size(rows, clients, self.min_size)
        shares = rng.dirichlet(np.full(clients, self.alpha))
        sizes = self.min_size + rng.multinomial(rows - clients * self.min_size, shares)
        return rng.permutation(np.repeat(np.arange(clients), sizes))


class Fang(Partition):
    """The clients form one random group for each class. A row goes to its class's group with
    probability q, or else to any other group, and there to a random member.

    Fang et al., "Local Model Poisoning Attacks to Byzantine-Robust Federated Learning".
    """

    kind: str = "fang"
    q: Fraction = 0.5
    """1 / classes is IID, and 1 gives each client one class."""

    def owners(self, task: Task, clients: int, rng: np.random.Generator) -> Array:
        labels, classes = _classes_present(task)
        if not 1 < classes <= clients:
            message = f"needs two classes or more, and a client for each of the {classes}."
            raise InputError(message, ("kind",))
        other = (labels + rng.integers(1, classes, len(labels))) % classes
        group = np.where(rng.random(len(labels)) < self.q, labels, other)
        # Group g has the places g, g + classes, and so on in a shuffle of the clients.
        members = (clients - group + classes - 1) // classes
        owners = rng.permutation(clients)[group + classes * rng.integers(members)]
        return _with_min_size(owners, clients, 1, rng)


class Classes(Partition):
    """Each client holds exactly `per_client` classes, and each class is cut evenly among its
    holders.

    Li et al., "Federated Learning on Non-IID Data Silos: An Experimental Study".
    """

    kind: str = "classes"
    per_client: Count = 2

    def owners(self, task: Task, clients: int, rng: np.random.Generator) -> Array:
        labels, classes = _classes_present(task)
        fewest = -(-classes // clients)
        if not fewest <= self.per_client <= classes:
            message = (
                f"{clients} clients need {fewest} to {classes} each to hold {classes} classes."
            )
            raise InputError(message, ("per_client",))
        # The classes are first assigned in turn, so that each has a holder. The rest are drawn.
        priority, turns = rng.random((clients, classes)), np.arange(max(clients, classes))
        priority[rng.permutation(clients)[turns % clients], turns % classes] = -1
        held = priority.argsort(axis=1, kind="stable")[:, : self.per_client]
        owners = np.empty(len(labels), dtype=np.int64)
        for label in range(classes):
            rows, holders = np.flatnonzero(labels == label), np.nonzero(held == label)[0]
            if len(rows) < len(holders):
                raise InputError(
                    f"a class has {len(rows)} training rows for {len(holders)} holders. Use "
                    "fewer clients, or fewer classes per client.",
                    ("per_client",),
                )
            owners[rng.permutation(rows)] = np.resize(rng.permutation(holders), len(rows))
        return owners


class Shards(Partition):
    """Rows are sorted by label and cut into equal shards, and each client draws a few.

    McMahan et al., "Communication-Efficient Learning of Deep Networks from Decentralized Data".
    """

    kind: str = "shards"
    per_client: Count = 2

    def owners(self, task: Task, clients: int, rng: np.random.Generator) -> Array:
        labels = _classes(task)
        shards = clients * self.per_client
        if shards > len(labels):
            raise InputError(
                f"{len(labels)} training rows can't fill {shards} shards.", ("per_client",)
            )
        shard = _sorted_shards(labels, shards, rng)
        owners: Array = rng.permutation(shards)[shard] % clients
        return owners


class Sorted(Partition):
    """Rows are sorted by label and cut into equal shards, which go to the clients in their order.

    Karimireddy et al., "Byzantine-Robust Learning on Heterogeneous Datasets via Bucketing".
    """

    kind: str = "sorted"

    def owners(self, task: Task, clients: int, rng: np.random.Generator) -> Array:
        return _sorted_shards(_classes(task), clients, rng)


class ByColumn(Partition):
    """One client for each value of a column, numbered in sorted order.

    With a smaller `clients.count`, whole values are assigned to clients at random. Authors and
    LEAF's users are never merged: that many are drawn, and the rest are left out.
    """

    kind: str = "by"
    column: str

    def owners(self, task: Task, clients: int, rng: np.random.Generator) -> Array:
        values = self.default_clients(task)
        if clients > values:
            raise InputError(
                f"the training rows have {values} values of {self.column!r}, too few for "
                f"{clients} clients. Leave out clients.count to get one client per value."
            )
        codes, _ = self._factorized(task)
        if clients == values:
            return codes
        drawn: Array = rng.permutation(values)[codes]
        return np.minimum(drawn, clients) if task.one_client_an_owner else drawn % clients

    def default_clients(self, task: Task) -> int:
        return len(self._factorized(task)[1])

    def owner_column(self) -> str:
        return self.column

    def holders(self, task: Task, owners: Array, wanted: list[Value]) -> list[int]:
        """The entry of `owners` that the rows with each of these values have."""
        codes, values = self._factorized(task)
        client_of = np.empty(len(values), dtype=np.int64)
        client_of[codes] = owners
        numeric = values.dtype.kind in "iuf"
        texts, numbers = pd.Index(values), pd.Index(pd.to_numeric(values, errors="coerce"))
        holders = []
        for index, value in enumerate(wanted):
            # YAML reads 007 as 7 and 1.10 as 1.1, so a number matches text by its value.
            by_text = isinstance(value, str) and not numeric
            key = value if by_text else pd.to_numeric(value, errors="coerce")
            places = (texts if by_text else numbers).get_indexer_for(pd.Index([key]))
            if places[0] < 0 or pd.isna(key):
                hint = suggest(value, (f"{one:.15g}" if numeric else str(one) for one in values))
                message = f"no training row has the {self.column} {value!r}. {hint}"
                raise InputError(message, (index,))
            if len(places) > 1:
                first, second = values[places[:2]]
                raise InputError(f"could be {first!r} or {second!r}. Put it in quotes.", (index,))
            holders.append(int(client_of[places[0]]))
        return holders

    def _factorized(self, task: Task) -> tuple[Array, Array]:
        """Each training row's index among the sorted values, and those values. NaN is last."""
        if task.owners is None:
            raise InputError("this kind of data has no columns to partition by.", ("column",))
        return pd.factorize(task.owners, sort=True, use_na_sentinel=False)
