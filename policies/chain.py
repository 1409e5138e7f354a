"""A defense chain, applied once a round."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from fedray.core.arrays import State
from fedray.core.shapes import checked_like
from fedray.core.state import copy_state
from fedray.core.updates import Updates
from fedray.policies.passage import Passage
from fedray.policies.stage import Context, ServerView, Stage

NON_FINITE = "non_finite"
REJECTED_ALL = "rejected every update"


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
    shortfall: int = 0
    """How many updates a rule lacked, if that is the reason."""
    feedback: dict[int, State] = field(default_factory=dict)
    state: State = field(default_factory=dict)
    """Of the stages after this round, by name."""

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

    def apply(self, updates: Updates, intake: Intake, server: ServerView, state: State) -> Verdict:
        """Filter, group and transform; damp stale rows; aggregate; adjust.

        `state` is left as it is, so that a round can be judged again with more updates.
        """
        verdict = self._apply(updates, intake, server, _copied(state))
        # Checked now, and not at a checkpoint that may never come.
        return replace(verdict, state=_copied(verdict.state))

    def _apply(self, updates: Updates, intake: Intake, server: ServerView, state: State) -> Verdict:
        passage, pools = Passage(updates), intake.pools
        verdict = Verdict(passage.rejected_by, passage.passed, state=state)
        stages = [stage for stage in self.stages if server.round in stage.rounds]
        plain = all(one.hooks() <= {"transform", "adjust"} or one.kind == "mean" for one in stages)
        divisor = intake.divisor if plain else None
        passage.filter(intake.finite, NON_FINITE)
        # With a fixed divisor an empty round still gets its noise, or it would give itself away.
        fewest = max((stage.fewest_updates() for stage in stages), default=1)
        if not len(updates) and (divisor is None or fewest > 1):
            return replace(verdict, skipped="no update arrived", shortfall=fewest)
        if not len(passage) and divisor is None:
            return replace(verdict, skipped="no finite update arrived")
        active = self._with_contexts(stages, server, intake, divisor, verdict)
        for stage, context in active if len(passage) else ():
            if pools is not None and not stage.per_client:
                passage.merge(pools[passage.places])
                pools = None
            if (fewest := stage.fewest_updates()) > len(passage):
                reason = f"{stage.label} needs {fewest} updates, and got {len(passage)}"
                return replace(verdict, skipped=reason, shortfall=fewest - len(passage))
            self._pass(passage, stage, context, intake)
            if not len(passage):
                return replace(verdict, skipped=f"{stage.label} {REJECTED_ALL}")
        if pools is not None and not any("aggregate" in stage.hooks() for stage in stages):
            passage.merge(pools[passage.places])
        aggregate = self._close(passage, active, divisor)
        return replace(verdict, aggregate=aggregate, aggregated=passage.damped)

    @staticmethod
    def _with_contexts(
        stages: list[Stage],
        server: ServerView,
        intake: Intake,
        divisor: int | None,
        verdict: Verdict,
    ) -> list[tuple[Stage, Context]]:
        active, bound = [], None
        for stage in stages:
            state = verdict.state.setdefault(stage.label, {})
            trusted = intake.trusted_update if stage.needs_trusted else None
            context = Context(stage.label, server, state, bound, divisor, trusted, verdict.feedback)
            active.append((stage, context))
            bound = stage.enforced_bound() or bound
        return active

    @staticmethod
    def _pass(passage: Passage, stage: Stage, context: Context, intake: Intake) -> None:
        hooks = stage.hooks()
        if "keep" in hooks:
            if stage.is_oracle and intake.attacked is not None:
                keep = ~intake.attacked[passage.places]
            else:
                keep = stage.keep(passage.updates, context)
            passage.filter(keep, stage.label)
            if not len(passage):
                return
        if "group" in hooks:
            groups = stage.group(passage.updates, context)
            passage.merge(checked_like(passage.updates.clients, groups, stage.label))
        if "transform" in hooks:
            rows = stage.transform(passage.updates, context)
            passage.replace_rows(checked_like(passage.updates.rows, rows, stage.label))

    @staticmethod
    def _close(
        passage: Passage, active: list[tuple[Stage, Context]], divisor: int | None
    ) -> Tensor:
        for stage, context in active:
            if "aggregate" in stage.hooks() and stage.kind != "mean":
                updates = passage.damped()
                found = stage.aggregate(updates, context)
                aggregate = checked_like(updates.rows[0], found, stage.label)
                break
        else:
            aggregate = passage.mean()
        if divisor is not None:
            aggregate = aggregate * (len(passage) / divisor)
        for stage, context in active:
            if "adjust" in stage.hooks():
                adjusted = stage.adjust(aggregate, passage.damped(), context)
                aggregate = checked_like(aggregate, adjusted, stage.label)
        return aggregate


def _copied(state: State) -> State:
    return {name: copy_state(own, f"the state of {name}") for name, own in state.items()}
