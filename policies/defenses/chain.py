"""A defense chain, applied once a round."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from fedray.core.arrays import State
from fedray.core.shapes import checked_like
from fedray.core.state import copy_state
from fedray.core.updates import Updates
from fedray.policies.passage import ChainState
from fedray.policies.defenses.base import Context, ServerView, Stage

NON_FINITE = "non_finite"
REJECTED_ALL = "rejected every update"


@dataclass
class ChainResult:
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
class ChainInputs:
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

    def apply(self, updates: Updates, inputs: ChainInputs, server: ServerView, state: State) -> ChainResult:
        """Filter, group and transform; damp stale rows; aggregate; adjust.

        `state` is left as it is, so that a round can be judged again with more updates.
        """
        result = self._apply(updates, inputs, server, _copied(state))
        # Checked now, and not at a checkpoint that may never come.
        return replace(result, state=_copied(result.state))

    def _apply(self, updates: Updates, inputs: ChainInputs, server: ServerView, state: State) -> ChainResult:
        chain_state, pools = ChainState(updates), inputs.pools
        result = ChainResult(chain_state.rejected_by, chain_state.passed, state=state)
        stages = [stage for stage in self.stages if server.round in stage.rounds]
        plain = all(one.hooks() <= {"transform", "adjust"} or one.kind == "mean" for one in stages)
        divisor = inputs.divisor if plain else None
        chain_state.filter(inputs.finite, NON_FINITE)
        # With a fixed divisor an empty round still gets its noise, or it would give itself away.
        fewest = max((stage.fewest_updates() for stage in stages), default=1)
        if not len(updates) and (divisor is None or fewest > 1):
            return replace(result, skipped="no update arrived", shortfall=fewest)
        if not len(chain_state) and divisor is None:
            return replace(result, skipped="no finite update arrived")
        active = self._with_contexts(stages, server, inputs, divisor, result)
        for stage, context in active if len(chain_state) else ():
            if pools is not None and not stage.per_client:
                chain_state.merge(pools[chain_state.places])
                pools = None
            if (fewest := stage.fewest_updates()) > len(chain_state):
                reason = f"{stage.label} needs {fewest} updates, and got {len(passage)}"
                return replace(result, skipped=reason, shortfall=fewest - len(chain_state))
            self._pass(chain_state, stage, context, inputs)
            if not len(chain_state):
                return replace(result, skipped=f"{stage.label} {REJECTED_ALL}")
        if pools is not None and not any("aggregate" in stage.hooks() for stage in stages):
            chain_state.merge(pools[chain_state.places])
        aggregate = self._close(chain_state, active, divisor)
        return replace(result, aggregate=aggregate, aggregated=chain_state.damped)

    @staticmethod
    def _with_contexts(
        stages: list[Stage],
        server: ServerView,
        inputs: ChainInputs,
        divisor: int | None,
        result: ChainResult,
    ) -> list[tuple[Stage, Context]]:
        active, bound = [], None
        for stage in stages:
            state = result.state.setdefault(stage.label, {})
            trusted = inputs.trusted_update if stage.needs_trusted else None
            context = Context(stage.label, server, state, bound, divisor, trusted, result.feedback)
            active.append((stage, context))
            bound = stage.enforced_bound() or bound
        return active

    @staticmethod
    def _pass(chain_state: ChainState, stage: Stage, context: Context, inputs: ChainInputs) -> None:
        hooks = stage.hooks()
        if "keep" in hooks:
            if stage.is_oracle and inputs.attacked is not None:
                keep = ~inputs.attacked[chain_state.places]
            else:
                keep = stage.keep(chain_state.updates, context)
            chain_state.filter(keep, stage.label)
            if not len(chain_state):
                return
        if "group" in hooks:
            groups = stage.group(chain_state.updates, context)
            chain_state.merge(checked_like(chain_state.updates.clients, groups, stage.label))
        if "transform" in hooks:
            rows = stage.transform(chain_state.updates, context)
            chain_state.replace_rows(checked_like(chain_state.updates.rows, rows, stage.label))

    @staticmethod
    def _close(
        chain_state: ChainState, active: list[tuple[Stage, Context]], divisor: int | None
    ) -> Tensor:
        for stage, context in active:
            if "aggregate" in stage.hooks() and stage.kind != "mean":
                updates = chain_state.damped()
                found = stage.aggregate(updates, context)
                aggregate = checked_like(updates.rows[0], found, stage.label)
                break
        else:
            aggregate = chain_state.mean()
        if divisor is not None:
            aggregate = aggregate * (len(chain_state) / divisor)
        for stage, context in active:
            if "adjust" in stage.hooks():
                adjusted = stage.adjust(aggregate, chain_state.damped(), context)
                aggregate = checked_like(aggregate, adjusted, stage.label)
        return aggregate


def _copied(state: State) -> State:
    return {name: copy_state(own, f"the state of {name}") for name, own in state.items()}
