"""The versions of the global model that are still needed."""

from collections import Counter

from torch import Tensor

from fedray.core.arrays import State


class ModelStore:
    """Keeps the latest version, and each older one until everyone who acquired it released it."""

    def __init__(self) -> None:
        self.versions: dict[int, Tensor] = {}
        self.holders: Counter[int] = Counter()
        self.latest: int | None = None

    def publish(self, number: int, values: Tensor) -> None:
        self.versions.setdefault(number, values)
        self.acquire(number)
        if self.latest is not None:
            self.release(self.latest)
        self.latest = number

    def acquire(self, number: int) -> None:
        self.holders[number] += 1

    def release(self, number: int) -> None:
        self.holders[number] -= 1
        if not self.holders[number]:
            del self.holders[number], self.versions[number]

    def snapshot(self) -> State:
        # The store's own hold on the latest is left out, as a resumed run publishes it again.
        holders = self.holders - Counter({self.latest or 0: 1})
        return {number: (self.versions[number], count) for number, count in holders.items()}

    def restore(self, state: State) -> None:
        for number, (values, count) in state.items():
            self.versions[number], self.holders[number] = values, count
