"""Who holds which training rows. No row has two owners, and every client has a row."""

from typing import Annotated, ClassVar

import numpy as np

from fedray.core.arrays import Array
from fedray.core.errors import InputError
from fedray.core.kinds import Family, Kind
from fedray.core.settings import Count, Positive
from fedray.tasks.task import Task

PARTITIONS = Family("partitions", "partition", default="iid")


class Partition(Kind):
    family: ClassVar[Family] = PARTITIONS

    def owners(self, task: Task, clients: int, rng: np.random.Generator) -> Array:
        """Each training row's client; `clients` itself stands for nobody."""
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


class Iid(Partition):
    """Rows are dealt out at random, in shares that differ by at most one."""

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
        if clients * self.min_size > len(labels):
            raise InputError(
                f"{len(labels)} training rows can't give {clients} clients {self.min_size} each.",
                ("min_size",),
            )
        owners = np.empty(len(labels), dtype=np.int64)
        for label in np.unique(labels):
            members = np.flatnonzero(labels == label)
            counts = rng.multinomial(len(members), rng.dirichlet(np.full(clients, self.alpha)))
            owners[rng.permutation(members)] = np.repeat(np.arange(clients), counts)

        sizes = np.bincount(owners, minlength=clients)
        by_owner = np.lexsort((rng.random(len(owners)), owners))
        rank = np.arange(len(owners)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
        takers = np.repeat(np.arange(clients), np.maximum(self.min_size - sizes, 0))
        owners[rng.choice(by_owner[rank >= self.min_size], len(takers), replace=False)] = takers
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
        by_label = np.lexsort((rng.random(len(labels)), labels))
        owners = np.empty(len(labels), dtype=np.int64)
        shard = np.arange(len(labels)) * shards // len(labels)
        owners[by_label] = rng.permutation(shards)[shard] % clients
        return owners


class ByColumn(Partition):
    """One client for each value of a column, numbered in sorted order.

    With a smaller `clients.count`, whole values are dealt out at random. Authors are never
    merged: so many are drawn, and the rest left out.
    """

    kind: str = "by"
    column: str

    def owners(self, task: Task, clients: int, rng: np.random.Generator) -> Array:
        values = self.default_clients(task)
        if clients > values:
            raise InputError(
                f"the training rows have {values} values of {self.column!r}, too few for "
                f"{clients} clients. Leave out clients.count to get one client a value."
            )
        codes = self._codes(task)
        if clients == values:
            return codes
        drawn: Array = rng.permutation(values)[codes]
        return np.minimum(drawn, clients) if task.one_client_an_owner else drawn % clients

    def default_clients(self, task: Task) -> int:
        return int(self._codes(task).max()) + 1

    def owner_column(self) -> str:
        return self.column

    def _codes(self, task: Task) -> Array:
        if task.owners is None:
            raise InputError("this kind of data has no columns to partition by.", ("column",))
        return np.unique(task.owners, return_inverse=True)[1]
