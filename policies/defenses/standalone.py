"""A defense chain applied to a matrix, outside any run."""

from dataclasses import dataclass
from secrets import randbits

import torch
from torch import Tensor

from fedray.core.blocks import using_threads
from fedray.core.errors import InputError, under
from fedray.core.layout import Layout
from fedray.core.settings import Settings
from fedray.core.updates import Updates
from fedray.policies.defenses.base import AnyStage, ServerView
from fedray.policies.defenses.chain import ChainInputs, apply_chain
from fedray.policies.defenses.chain_checks import check_chain, named_stages


class Defense(Settings):
    defense: list[AnyStage]


@dataclass(frozen=True)
class Defended:
    aggregate: Tensor
    """[d], of the updates' type."""
    accepted: Tensor
    """[n] booleans: false where a filter rejected the row or it was not finite."""
    rejected_by: list[str | None]


def _finite(rows: Tensor) -> Tensor:
    """Mask the finite rows. Sums are checked first, as `isfinite` would need a second matrix."""
    finite = rows.sum(dim=1).isfinite()
    for index in (~finite).nonzero().flatten().tolist():
        finite[index] = rows[index].isfinite().all()
    return finite


def defend_rows(
    rows: Tensor, settings: Defense, seed: int | None, model: Tensor | None, trusted: Tensor | None
) -> Defended:
    if rows.ndim not in (2, 3) or not rows.numel() or not rows.is_floating_point():
        raise InputError(
            f"updates must be an [n, d] tensor of floats, not {list(rows.shape)} of {rows.dtype}."
        )
    with under("defense"):
        stages = named_stages(settings.defense)
        check_chain(stages, len(rows), "the matrix", "logits" if rows.ndim == 3 else "weights")
    wide = rows.detach().flatten(1).to(torch.promote_types(rows.dtype, torch.float32))
    for name, vector in (("model", model), ("trusted", trusted)):
        if vector is not None and vector.shape != wide.shape[1:]:
            raise InputError(f"`{name}` must be a vector of {wide.shape[1]} values.")
    if trusted is None and any(stage.needs_trusted for stage in stages):
        raise InputError("this chain needs the server's own update: pass it as `trusted`.")
    for stage in stages:
        if stage.needs_reports:
            raise InputError(f"{stage.label} reads the clients' reports, which only a run has.")
    layout = Layout({"update": tuple(rows.shape[1:])})
    server = ServerView(randbits(63) if seed is None else seed, round=1, layout=layout, model=model)
    trusted_update = None if trusted is None else trusted.to(wide).clone
    inputs = ChainInputs(server, _finite(wide).cpu(), trusted_update=trusted_update, undamped=True)
    with using_threads(torch.get_num_threads()):
        result, _ = apply_chain(stages, Updates.fresh(wide), inputs, {})
    if result.aggregate is None:
        raise InputError(f"there is no aggregate: {result.skipped}.")
    accepted = result.accepted.to(rows.device)
    return Defended(
        result.aggregate.to(rows.dtype).view(rows.shape[1:]), accepted, result.rejected_by
    )
