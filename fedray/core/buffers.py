"""A model's buffers. Those that training changes are sent with the weights; others are reset."""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor, nn

BatchNorm = nn.BatchNorm1d | nn.BatchNorm2d | nn.BatchNorm3d | nn.SyncBatchNorm
RUNNING_STATISTICS = ("running_mean", "running_var")
MARK = "_fedray_changing"
"""The attribute in which a module lists those of its tensors that a training step changes."""


def untrained_tensors(model: nn.Module) -> dict[str, Tensor]:
    """Buffers, and frozen parameters, which some models use as buffers."""
    frozen = {name: p for name, p in model.named_parameters() if not p.requires_grad}
    return dict(model.named_buffers()) | frozen


def changing_tensors(model: nn.Module) -> Iterator[tuple[str, Tensor]]:
    """BatchNorm's statistics, and what `mark_changing` has found."""
    for name, tensor in untrained_tensors(model).items():
        owner, _, attribute = name.rpartition(".")
        if attribute in RUNNING_STATISTICS or attribute in getattr(
            model.get_submodule(owner), MARK, ()
        ):
            yield name, tensor


def mark_changing(
    model: nn.Module, build: Callable[[], nn.Module], train_step: Callable[[nn.Module], None]
) -> None:
    """Find out, on a second copy, which buffers are state and which are constants."""
    known = (*RUNNING_STATISTICS, "num_batches_tracked")
    if all(name.endswith(known) for name in untrained_tensors(model)):
        return
    copy = build()
    before = {name: tensor.clone() for name, tensor in untrained_tensors(copy).items()}
    # Perturb the weights, or a buffer that is computed from them would not change.
    for parameter in copy.parameters():
        if parameter.requires_grad:
            parameter.detach().add_(torch.randn_like(parameter), alpha=0.01)
    train_step(copy)
    for name, tensor in untrained_tensors(copy).items():
        comparable = name in before and tensor.shape == before[name].shape
        if comparable and not torch.equal(tensor, before[name]):
            owner, _, attribute = name.rpartition(".")
            module = model.get_submodule(owner)
            setattr(module, MARK, (*getattr(module, MARK, ()), attribute))


class BufferReset:
    """Restores a model's initial buffers when called, so that no job affects the next."""

    def __init__(self, model: nn.Module) -> None:
        self.model, self.stored = model, set(model.state_dict())
        self.initial = {name: (buffer, buffer.clone()) for name, buffer in model.named_buffers()}

    @torch.no_grad()
    def __call__(self) -> None:
        for name, current in list(self.model.named_buffers()):
            buffer, values = self.initial.get(name, (None, None))
            if buffer is not None and values is not None:
                if current.shape != buffer.shape and name not in self.stored:
                    continue  # A cache that has grown, such as a table of positions.
                buffer.copy_(values)
            if current is not buffer:
                owner, _, attribute = name.rpartition(".")
                setattr(self.model.get_submodule(owner), attribute, buffer)


def batch_norms(model: nn.Module) -> list[BatchNorm]:
    return [module for module in model.modules() if isinstance(module, BatchNorm)]
