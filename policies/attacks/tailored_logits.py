from dataclasses import replace
from typing import ClassVar

import torch
from torch import Tensor

from fedray.core.errors import InputError
from fedray.core.payload import PayloadKind
from fedray.core.settings import Whole
from fedray.policies.attacks.base import InformedAttack, UploadView, once_for_the_group
from fedray.policies.attacks.trials import honest_rows, trial
from fedray.tasks.task import Task

GAMMAS = (*(2 ** (half / 2) for half in range(-8, 7)), 16.0, 100.0)
LEAST_GAIN = 1e-4


class TailoredLogits(InformedAttack):
    """For each public row, send the honest mean with gamma moved from its leading class to a wrong
    one. Each row gets the gamma, from 1/16 to 100, that leaves the leading class the least margin
    in a copy of the defense. Its group needs `knows_defense`.

    So it goes as far as it can against a median, and stays just inside a filter that judges each
    row, such as `cronus`. If a filter rejects that mixture, all rows get the best single gamma. It
    expects as many of a buffer's slots as it had in the last round.
    """

    kind: str = "tailored_logits"
    only_for: ClassVar[PayloadKind | None] = "logits"
    needs_defense: ClassVar[bool] = True
    target: Whole | None = None
    """The number of a class that every row is moved to, from the likeliest other one. By default
    each row is moved to its second class."""

    def forge(self, seen: Tensor, view: UploadView) -> Tensor:
        state = view.state.setdefault(self.kind, {"round": 0, "now": 0, "before": 0})
        if state["round"] != view.round:
            state.update(round=view.round, now=0, before=state["now"])
        state["now"] += 1
        slots = min(max(view.attackers, state["now"], state["before"]), view.updates)
        return self._search(seen, replace(view, attackers=slots))

    @once_for_the_group
    def _search(self, seen: Tensor, view: UploadView) -> Tensor:
        honest, mean = honest_rows(seen, view), seen.mean(dim=0).view(-1, view.classes)
        direction = self._direction(mean)

        def harm(gammas: Tensor | float) -> Tensor:
            result = trial(honest, (mean + gammas * direction).flatten(), view)
            return (result.aggregate.view_as(mean) * direction).sum(dim=1)

        harms = torch.stack([harm(gamma) for gamma in GAMMAS])
        gammas = mean.new_tensor(GAMMAS)
        # Of equal steps the longest, which pays if the round holds more attackers than expected.
        by_row = (gammas[:, None] * (harms >= harms.amax(dim=0) - LEAST_GAIN)).amax(dim=0)[:, None]
        best, single = harms.mean(dim=1).max(dim=0)
        chosen = by_row.where(harm(by_row).mean() >= best - LEAST_GAIN, gammas[single])
        return (mean + chosen * direction).flatten()

    def _direction(self, mean: Tensor) -> Tensor:
        first, second = mean.topk(2).indices.split(1, dim=1)
        if self.target is not None:
            first = first.where(first != self.target, second)
            second = torch.full_like(first, self.target)
        return torch.zeros_like(mean).scatter(1, first, -1.0).scatter(1, second, 1.0)

    def check(self, task: Task, updates_a_round: int) -> None:
        if self.target is not None and self.target >= len(task.classes):
            raise InputError(f"classes are numbered 0 to {len(task.classes) - 1}.", ("target",))
