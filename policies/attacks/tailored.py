"""An attack that is fitted to the defense, by querying a copy of it."""

from collections.abc import Callable
from itertools import product
from math import sqrt
from typing import ClassVar, Literal

import torch
from torch import Tensor

from fedray.core import geometry
from fedray.core.settings import Whole
from fedray.policies.attacks.base import InformedAttack, UploadView, once_for_the_group
from fedray.policies.attacks.trials import honest_rows, trial

STEPS = (0.25, 1.0, 4.0, 16.0, 64.0, 1024.0)
"""The first trials of gamma, in lengths of the honest deviation."""
DIRECTIONS = ("std", "mean", "sign")
SIGNS = {"minus": -1, "plus": 1}
LEAST_GAIN = 1.001
SHRINK, GROW = 0.7, 1.1


class Tailored(InformedAttack):
    """Send mean + gamma x p, with the p and the gamma that harm a copy of the defense most. They
    are searched for once a round. Its group needs `knows_defense`.

    p is the honest deviation (as in ALIE), the mean (IPM) or the mean's signs, with either sign.
    Shejwalkar and Houmansadr, "Manipulating the Byzantine: Optimizing Model Poisoning Attacks and
    Defenses for Federated Learning", and Allouah et al., "Fixing by Mixing".

    Departs from their code, which searches one sign within a fixed range, for a named rule: gamma
    is bracketed over four orders of magnitude first, for any chain. If the group sees fewer honest
    updates than a round has, normal draws with their mean and deviation stand in. While the real
    defense rejects what its copy accepted, gamma is shortened.
    """

    kind: str = "tailored"
    needs_defense: ClassVar[bool] = True
    direction: Literal["best", "std", "mean", "sign"] = "best"
    sign: Literal["best", "minus", "plus"] = "best"
    goal: Literal["distance", "reversal"] = "reversal"
    """The aggregate's distance from the honest mean, as in the papers, or how far it falls short
    along that mean, which mostly does more harm over a run."""
    refinements: Whole = 4
    """How often the bracket around the best gamma is halved."""

    @once_for_the_group
    def forge(self, seen: Tensor, view: UploadView) -> Tensor:
        state = view.state.setdefault(self.kind, {"round": 0, "caution": 1.0})
        mean, deviation = seen.mean(dim=0), geometry.deviation(seen)
        length = geometry.norms(deviation[None]).to(mean)

        def push(direction: str) -> Tensor:
            return length * geometry.unit(
                {"std": deviation, "mean": mean}.get(direction, mean.sign())
            )

        if state["round"] != view.round:
            if state.get("passed") and view.accepted is not None:
                state["caution"] = min(1.0, state["caution"] * (GROW if view.accepted else SHRINK))
            harm = self._harm(honest_rows(seen, view), view)
            direction, gamma = self._search(lambda name, step: harm(mean + step * push(name))[0])
            passed = harm(mean + gamma * push(direction))[1]
            state.update(round=view.round, direction=direction, gamma=gamma, passed=passed)
        step: float = state["caution"] * state["gamma"]
        return mean + step * push(state["direction"])

    def _harm(self, honest: Tensor, view: UploadView) -> Callable[[Tensor], tuple[float, bool]]:
        """For a forged update, the harm that it does to the copy, and whether that accepts it."""
        mean = honest.mean(dim=0)

        def harm(forged: Tensor) -> tuple[float, bool]:
            result = trial(honest, forged, view)
            gap = (mean - result.aggregate).double()
            value = gap.norm() if self.goal == "distance" else gap @ geometry.unit(mean).double()
            found, passed = torch.stack([value, result.accepted[-1].double()]).tolist()
            return found, bool(passed)

        return harm

    def _search(self, harm: Callable[[str, float], float]) -> tuple[str, float]:
        directions = DIRECTIONS if self.direction == "best" else (self.direction,)
        signs = SIGNS.values() if self.sign == "best" else (SIGNS[self.sign],)
        found = {}
        for direction, sign in product(directions, signs):
            # A longer step must gain something, as it is the more likely to be noticed.
            gamma, most = STEPS[0], harm(direction, sign * STEPS[0])
            for step in STEPS[1:]:
                if _gains(value := harm(direction, sign * step), most):
                    gamma, most = step, value
            beyond = next((step for step in STEPS if step > gamma), None)
            for _ in range(self.refinements if beyond else 0):
                middle = sqrt(gamma * (beyond or 0))
                if _gains(value := harm(direction, sign * middle), most):
                    gamma, most = middle, value
                else:
                    beyond = middle
            found[direction, sign * gamma] = most
        return next(ray for ray in found if not _gains(max(found.values()), found[ray]))


def _gains(value: float, best: float) -> bool:
    return value - best > (LEAST_GAIN - 1) * abs(best)
