"""A defense chain, applied once a round."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from fedray.core.arrays import State
from fedray.core.updates import Updates
from fedray.policies.passage import Passage
from fedray.policies.stage import Context, ServerView, Stage

NON_FINITE = "non_finite"


@dataclass
class Verdict:
    rejected_by: list[str | None]
    passed: dict[str, int]
    """How many uploads each filter let through."""
    aggregate: Tensor | None = None
    aggregated: Callable[[], Updates] | None = None
    """The rows as they reached the aggregator."""
    skipped: str | None = None
    """Why there is no aggregate."""
    feedback: dict[int, State] = field(default_factory=dict)

    @property
    def judged(self) -> bool:
        """Whether a stage looked at the updates, beyond their being finite."""
        return len(self.passed) > 1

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
    divisor: int | None = None
    """What a plain mean divides by, however many rows came."""


class Chain:
    def __init__(self, stages: Sequence[Stage]) -> None:
        self.stages = stages
        self.state: State = {}

    def apply(self, updates: Updates, intake: Intake, server: ServerView) -> Verdict:
        """Filter, group and transform; damp stale rows; aggregate; adjust."""
        passage, pools = Passage(updates), intake.pools
        verdict = Verdict(passage.rejected_by, passage.passed)
        stages = [stage for stage in self.stages if server.round in stage.rounds]
        plain = all(one.hooks() <= {"transform", "adjust"} or one.kind == "mean" for one in stages)
        divisor = intake.divisor if plain else None
        passage.filter(intake.finite, NON_FINITE)
        # With a fixed divisor an empty round still gets its noise, or it would give itself away.
        if not len(passage) and divisor is None:
            return replace(verdict, skipped=f"no {'finite ' * bool(len(updates))}update arrived")

        active = self._with_contexts(stages, server, intake, divisor, verdict.feedback)
        for stage, context in active if len(passage) else ():
            if pools is not None and not stage.per_client:
                passage.merge(pools[passage.places])
                pools = None
            if reason := self._pass(passage, stage, context, intake):
                return replace(verdict, skipped=reason)
        if pools is not None and not any("aggregate" in stage.hooks() for stage in stages):
            passage.merge(pools[passage.places])
        aggregate = self._close(passage, active, divisor)
        return replace(verdict, aggregate=aggregate, aggregated=passage.damped)

    def _with_contexts(
        self,
        stages: list[Stage],
        server: ServerView,
        intake: Intake,
        divisor: int | None,
        feedback: dict[int, State],
    ) -> list[tuple[Stage, Context]]:
        active, bound = [], None
        for stage in stages:
            state = self.state.setdefault(stage.label, {})
            trusted = intake.trusted_update if stage.needs_trusted else None
            context = Context(stage.label, server, state, bound, divisor, trusted, feedback)
            active.append((stage, context))
            bound = stage.enforced_bound() or bound
        return active

    @staticmethod
    def _pass(passage: Passage, stage: Stage, context: Context, intake: Intake) -> str | None:
        """Returns why the round can't go on, if it can't."""
        (fewest, condition), count, hooks = stage.needs(), len(passage), stage.hooks()
        if count < fewest:
            return f"{stage.label} needs {condition}, that is {fewest} updates, and got {count}"
        if "keep" in hooks:
            if stage.is_oracle and intake.attacked is not None:
                keep = ~intake.attacked[passage.places]
            else:
                keep = stage.keep(passage.updates, context)
            passage.filter(keep, stage.label)
            if not len(passage):
                return f"{stage.label} rejected every update"
        if "group" in hooks:
            passage.merge(stage.group(passage.updates, context))
        if "transform" in hooks:
            rows = stage.transform(passage.updates, context)
            passage.replace_rows(_like(passage.updates.rows, rows, stage))
        return None

    @staticmethod
    def _close(
        passage: Passage, active: list[tuple[Stage, Context]], divisor: int | None
    ) -> Tensor:
        for stage, context in active:
            if "aggregate" in stage.hooks() and stage.kind != "mean":
                updates = passage.damped()
                aggregate = _like(updates.rows[0], stage.aggregate(updates, context), stage)
                break
        else:
            aggregate = passage.mean()
        if divisor is not None:
            aggregate = aggregate * (len(passage) / divisor)
        for stage, context in active:
            if "adjust" in stage.hooks():
                adjusted = stage.adjust(aggregate, passage.damped(), context)
                aggregate = _like(aggregate, adjusted, stage)
        return aggregate


def _like(expected: Tensor, found: Tensor, stage: Stage) -> Tensor:
    """A plugin's wrong shape could broadcast into a wrong number."""
    if found.shape != expected.shape:
        raise ValueError(f"{stage.label} returned {list(found.shape)}, not {list(expected.shape)}")
    return found.detach().to(expected)
