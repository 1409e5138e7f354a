"""A defense chain: checked before a run, applied once a round."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from fedray.core import geometry
from fedray.core.arrays import State
from fedray.core.errors import InputError
from fedray.core.updates import Payload, Updates
from fedray.policies.stage import Context, ServerView, Stage

NON_FINITE = "non_finite"


@dataclass
class Verdict:
    rejected_by: list[str | None]
    judged: bool = False
    """Whether a filter looked at the updates."""
    aggregate: Tensor | None = None
    aggregated: Updates | None = None
    """The rows as they reached the aggregator."""
    skipped: str | None = None
    """Why there is no aggregate."""

    @property
    def accepted(self) -> Tensor:
        return torch.tensor([stage is None for stage in self.rejected_by], dtype=torch.bool)


def name_stages(stages: Sequence[Stage]) -> None:
    """Give each stage a name of its own: its state and its random stream hang on it."""
    seen: Counter[str] = Counter()
    taken = {NON_FINITE}
    for index, stage in enumerate(stages):
        seen[stage.kind] += 1
        if stage.name is None:
            stage.name = stage.kind if seen[stage.kind] == 1 else f"{stage.kind}_{seen[stage.kind]}"
        if stage.name in taken:
            raise InputError(f"the name {stage.name!r} is taken.", (index, "name"))
        taken.add(stage.name)


def check_chain(stages: Sequence[Stage], count: int, source: str, payload: Payload) -> None:
    """Refuse a chain that cannot work on the `count` updates a round that `source` gives."""
    for index, stage in enumerate(stages):
        if stage.only_for not in (None, payload):
            message = f"{stage.label} works on {stage.only_for}, and these updates are {payload}."
            raise InputError(message, (index,))
    ends = [stage.rounds.last + 1 for stage in stages if stage.rounds.last is not None]
    for round_ in sorted({stage.rounds.first for stage in stages} | set(ends)):
        _check_round(stages, count, source, round_)


def _check_round(stages: Sequence[Stage], count: int, source: str, round_: int) -> None:
    closer: Stage | None = None
    bounded = softened = False
    for index, stage in enumerate(stages):
        if round_ not in stage.rounds:
            continue
        hooks, (fewest, condition) = stage.hooks(), stage.needs()
        problem = None
        if closer is not None and hooks - {"adjust"}:
            problem = (
                f"works on single updates, but after {closer.label} only their aggregate is "
                "left. Filters and transforms come first, then at most one aggregator."
            )
        elif count < fewest:
            problem = (
                f"needs {condition}, that is {fewest} updates, but {source} gives it {count}. "
                "Assume fewer attackers or collect more updates a round."
            )
        elif stage.compares and count == 1:
            problem = f"compares updates with each other, but {source} gives it one at a time."
        elif stage.needs_bound() and not bounded:
            problem = (
                f"scales with the clip bound, but no clip stands before it in round {round_}. "
                "Add one, or give `std` in place of `sigma`."
            )
        elif stage.applies_softmax and softened:
            problem = "applies a softmax itself, and an earlier stage already did."
        if problem:
            raise InputError(f"{stage.label} {problem}", (index,))
        if "aggregate" in hooks or hooks == {"adjust"}:
            closer = stage
        softened = softened or stage.applies_softmax
        bounded = bounded or stage.enforced_bound() is not None
        if stage.survivors(count) != count:
            count, source = stage.survivors(count), stage.label


class Chain:
    def __init__(self, stages: Sequence[Stage]) -> None:
        self.stages = stages
        self.state: State = {}

    def apply(self, updates: Updates, finite: Tensor, server: ServerView) -> Verdict:
        """Filter and transform, damp stale rows, aggregate, adjust."""
        verdict = Verdict([None if ok else NON_FINITE for ok in finite.tolist()])
        places = finite.nonzero().flatten()
        updates = updates.select(finite)
        if not len(updates):
            return replace(verdict, skipped="no finite update arrived")

        active = self._active(server)
        for stage, context in active:
            fewest, condition = stage.needs()
            if len(updates) < fewest:
                reason = f"{stage.label} needs {condition}, that is {fewest} updates"
                return replace(verdict, skipped=f"{reason}, and got {len(updates)}")
            if "keep" in stage.hooks():
                keep = stage.keep(updates, context)
                verdict.judged = True
                for place in places[~keep].tolist():
                    verdict.rejected_by[place] = stage.label
                updates, places = updates.select(keep), places[keep]
                if not len(updates):
                    return replace(verdict, skipped=f"{stage.label} rejected every update")
            if "transform" in stage.hooks():
                updates = replace(updates, rows=stage.transform(updates, context))

        updates = _damped(updates)
        return replace(verdict, aggregate=self._close(updates, active), aggregated=updates)

    def _active(self, server: ServerView) -> list[tuple[Stage, Context]]:
        active, bound = [], None
        for stage in self.stages:
            if server.round in stage.rounds:
                state = self.state.setdefault(stage.label, {})
                active.append((stage, Context(stage.label, server, state, bound)))
                bound = stage.enforced_bound() or bound
        return active

    @staticmethod
    def _close(updates: Updates, active: list[tuple[Stage, Context]]) -> Tensor:
        for stage, context in active:
            if "aggregate" in stage.hooks():
                aggregate = stage.aggregate(updates, context)
                break
        else:
            aggregate = geometry.mean(updates.rows, updates.weights)
        for stage, context in active:
            if "adjust" in stage.hooks():
                aggregate = stage.adjust(aggregate, updates, context)
        return aggregate


def _damped(updates: Updates) -> Updates:
    if (updates.damping == 1).all():
        return updates
    rows = updates.rows * updates.damping.to(updates.rows)[:, None]
    return replace(updates, rows=rows, damping=torch.ones_like(updates.damping))
