"""A defense chain, applied once a round."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from fedray.core import geometry
from fedray.core.arrays import State
from fedray.core.updates import Updates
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


@dataclass(frozen=True)
class Intake:
    """What the chain itself needs and hands to no stage unasked. Tensors have one entry a row."""

    finite: Tensor
    attacked: Tensor | None = None
    """For the oracle alone."""
    pools: Tensor | None = None
    """The protocol's own buffers, whose means the first rule that compares updates gets."""
    trusted_update: Callable[[], Tensor] | None = None


class Passage:
    """The rows on their way through the chain, and which uploads each stands for."""

    def __init__(self, updates: Updates) -> None:
        self.updates, self.verdict = updates, Verdict([None] * len(updates))
        self.places = torch.arange(len(updates), device=updates.rows.device)
        """The uploads that are still in."""
        self.row_of = self.places.clone()

    def filter(self, keep: Tensor, label: str) -> None:
        keep = torch.as_tensor(keep, device=self.places.device)
        if keep.dtype != torch.bool or keep.shape != (len(self.updates),):
            raise ValueError(
                f"{label} must return one boolean a row, not {keep.dtype} {list(keep.shape)}"
            )
        stays = keep[self.row_of]
        for place in self.places[~stays].tolist():
            self.verdict.rejected_by[place] = label
        self.places, self.row_of = self.places[stays], (keep.cumsum(0) - 1)[self.row_of[stays]]
        self.updates = self.updates.select(keep)

    def merge(self, groups: Tensor) -> None:
        _, groups = groups.unique(return_inverse=True)
        self.updates, self.row_of = self.updates.merge(groups), groups[self.row_of]


class Chain:
    def __init__(self, stages: Sequence[Stage]) -> None:
        self.stages = stages
        self.state: State = {}

    def apply(self, updates: Updates, intake: Intake, server: ServerView) -> Verdict:
        """Filter, group and transform; damp stale rows; aggregate; adjust."""
        passage, pools = Passage(updates), intake.pools
        passage.filter(intake.finite, NON_FINITE)
        if not len(passage.updates):
            return replace(passage.verdict, skipped="no finite update arrived")

        active = self._active(server, intake)
        for stage, context in active:
            if pools is not None and not stage.per_client:
                passage.merge(pools[passage.places])
                pools = None
            if reason := self._pass(passage, stage, context, intake):
                return replace(passage.verdict, skipped=reason)
        if pools is not None and not any("aggregate" in stage.hooks() for stage, _ in active):
            passage.merge(pools[passage.places])

        damped = passage.updates.damped()
        return replace(passage.verdict, aggregate=self._close(damped, active), aggregated=damped)

    def _active(self, server: ServerView, intake: Intake) -> list[tuple[Stage, Context]]:
        active, bound = [], None
        for stage in self.stages:
            if server.round in stage.rounds:
                state = self.state.setdefault(stage.label, {})
                trusted = intake.trusted_update if stage.needs_trusted else None
                active.append((stage, Context(stage.label, server, state, bound, trusted)))
                bound = stage.enforced_bound() or bound
        return active

    @staticmethod
    def _pass(passage: Passage, stage: Stage, context: Context, intake: Intake) -> str | None:
        """Returns why the round can't go on, if it can't."""
        (fewest, condition), count, hooks = stage.needs(), len(passage.updates), stage.hooks()
        if count < fewest:
            return f"{stage.label} needs {condition}, that is {fewest} updates, and got {count}"
        if "keep" in hooks:
            if stage.is_oracle and intake.attacked is not None:
                keep = ~intake.attacked[passage.places]
            else:
                keep = stage.keep(passage.updates, context)
            passage.filter(keep, stage.label)
            passage.verdict.judged = True
            if not len(passage.updates):
                return f"{stage.label} rejected every update"
        if "group" in hooks:
            passage.merge(stage.group(passage.updates, context))
        if "transform" in hooks:
            rows = _like(passage.updates.rows, stage.transform(passage.updates, context), stage)
            passage.updates = replace(passage.updates, rows=rows)
        return None

    @staticmethod
    def _close(updates: Updates, active: list[tuple[Stage, Context]]) -> Tensor:
        for stage, context in active:
            if "aggregate" in stage.hooks():
                aggregate = _like(updates.rows[0], stage.aggregate(updates, context), stage)
                break
        else:
            aggregate = geometry.mean(updates.rows, updates.weights)
        for stage, context in active:
            if "adjust" in stage.hooks():
                aggregate = _like(aggregate, stage.adjust(aggregate, updates, context), stage)
        return aggregate


def _like(expected: Tensor, found: Tensor, stage: Stage) -> Tensor:
    """A plugin's wrong shape could broadcast into a wrong number."""
    if found.shape != expected.shape:
        raise ValueError(f"{stage.label} returned {list(found.shape)}, not {list(expected.shape)}")
    return found.detach().to(expected)
