"""Attacks on an upload's timing. List them beside an attack that changes its content."""

from math import ceil

from fedray.core.settings import NonNegative, Positive
from fedray.policies.attacks.base import Attack


class Rush(Attack):
    """Answer several times as fast, to take more than one's share of a buffer.

    That pays where a client gets new work as soon as it answers: with `concurrency` near the
    number of clients. Where most clients idle, the server's sampling sets the share.
    """

    kind: str = "rush"
    speedup: Positive = 10.0

    def delay(self, now: float, seconds: float) -> float:
        return seconds / self.speedup


class Hold(Attack):
    """Keep the finished update back, so that it arrives stale, or stalls a synchronous round."""

    kind: str = "hold"
    seconds: NonNegative = 300.0

    def delay(self, now: float, seconds: float) -> float:
        return seconds + self.seconds


class Volley(Attack):
    """Arrive together, at the next multiple of `period`, to fill one buffer."""

    kind: str = "volley"
    period: Positive = 120.0

    def delay(self, now: float, seconds: float) -> float:
        return ceil((now + seconds) / self.period) * self.period - now
