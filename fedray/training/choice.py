"""Which trainer a model gets. The choice depends on the scenario and the kind of device alone."""

from copy import deepcopy
from dataclasses import dataclass
from math import ceil, prod

import numpy as np
import torch
from torch import nn

from fedray.core.arrays import Array
from fedray.core.buffers import batch_norms, changing_tensors
from fedray.core.errors import InputError
from fedray.core.layout import local_tensors, trainable
from fedray.tasks.task import Task
from fedray.training.batched import CPU_WIDTH, NARROWEST, STACKED_WEIGHTS, WIDEST, BatchedTrainer
from fedray.training.dense import is_dense
from fedray.training.sequential import SequentialTrainer
from fedray.training.settings import Train
from fedray.training.stacking import StackedModel

LARGEST_STACKED = 1_000_000
LARGEST_STACKED_ON_DEVICE = 4_000_000
WIDEST_ON_CPU, STACKS_AT_ONCE = 32, 4
DEVICE_STACK_WEIGHTS = 2**26
DEVICE_STACK_INPUTS = 2**22

Trainer = BatchedTrainer | SequentialTrainer


@dataclass(frozen=True)
class TrainerChoice:
    one_by_one_because: str | None = None
    width: int = 1
    """How many jobs a stack holds."""
    elastic: bool = False
    """Whether a stack of fewer jobs is narrower, and so done sooner."""

    def trainer(self, model: nn.Module, task: Task) -> Trainer:
        if self.one_by_one_because:
            return SequentialTrainer(model, task)
        return BatchedTrainer(model, task, self.width)

    def __str__(self) -> str:
        reason = self.one_by_one_because
        return f"one by one, because {reason}" if reason else "stacked, many clients at once"


def choose_trainer(
    model: nn.Module, task: Task, settings: Train, device: str = "cpu", at_once: int = 1
) -> TrainerChoice:
    """`model` and `task` are on the CPU. `at_once` jobs are in flight at a time."""
    if settings.path == "one_by_one":
        return TrainerChoice("train.path says so")
    if reason := _ruled_out(model, task, settings):
        return _refuse_if_forced(reason, settings)
    size, on_cpu = sum(tensor.numel() for tensor in model.parameters()), device == "cpu"
    largest = LARGEST_STACKED if on_cpu else LARGEST_STACKED_ON_DEVICE
    if settings.path == "auto" and size > largest:
        return TrainerChoice(f"stacking gains nothing above {largest:,} weights")
    convolves = any(isinstance(m, nn.Conv1d | nn.Conv2d | nn.Conv3d) for m in model.modules())
    if settings.path == "auto" and on_cpu and convolves:
        return TrainerChoice("stacked convolutions are slower on a CPU")
    if obstacle := _obstacle(model, task):
        return _refuse_if_forced(obstacle, settings)
    if on_cpu and is_dense(model, task.input_shape):
        return TrainerChoice(width=CPU_WIDTH, elastic=True)
    if on_cpu:
        # A wide stack costs less for each job, but a round's jobs must still fill several.
        width = min(WIDEST_ON_CPU, STACKED_WEIGHTS // size, ceil(at_once / STACKS_AT_ONCE))
        return TrainerChoice(width=max(CPU_WIDTH, width))
    # A device takes about as long for a wide stack as for a narrow one, until memory runs out.
    inputs = settings.batch_size * prod(task.input_shape)
    widest = min(WIDEST, DEVICE_STACK_WEIGHTS // size, DEVICE_STACK_INPUTS // inputs)
    stacks = ceil(at_once / max(NARROWEST, widest))
    return TrainerChoice(width=max(NARROWEST, ceil(at_once / stacks)))


def _refuse_if_forced(obstacle: str, settings: Train) -> TrainerChoice:
    if settings.path == "stacked":
        raise InputError(f"this model can't be stacked: {obstacle}.", ("train", "path"))
    return TrainerChoice(obstacle)


def _ruled_out(model: nn.Module, task: Task, settings: Train) -> str | None:
    if settings.max_grad_norm:
        return "its gradients are clipped"
    if settings.decay.within_jobs:
        return "its learning rate changes with every step"
    if settings.loss:
        return "its loss is your own"
    if not settings.algorithm.can_stack:
        return f"{settings.algorithm.kind} can't be stacked"
    if local_tensors(model):
        return "each client keeps a part of it"
    own: str | None = getattr(model, "one_by_one_because", None)
    return own or task.one_by_one_because


def _obstacle(model: nn.Module, task: Task) -> str | None:
    if is_dense(model, task.input_shape):
        return None
    if batch_norms(model):
        return "padding would corrupt BatchNorm's statistics"
    if any(changing_tensors(model)):
        return "training changes its buffers"
    if any(isinstance(layer, nn.RNNBase | nn.RNNCellBase) for layer in model.modules()):
        return "recurrent layers are slower when stacked"

    inputs, _ = task.batch(task.splits["train"], np.zeros(6, dtype=np.int64))
    try:
        with torch.random.fork_rng(devices=[]):
            stacked = StackedModel(deepcopy(model), inputs[:3])
        weights = [torch.stack([tensor, tensor]) for tensor in trainable(model).values()]
        masks = [torch.ones(2, 3, *shape) for _, shape in stacked.dropouts]
        stacked.backward(weights, inputs, masks, lambda outputs: (outputs, outputs.detach()))
    except RuntimeError as error:
        return f"torch.vmap can't run it ({str(error).split('.')[0]})"
    return None


def check_batch_norm(model: nn.Module, settings: Train, sizes: Array) -> None:
    """Refuse clients of these `sizes` if BatchNorm would keep them from training."""
    if not (layers := batch_norms(model)):
        return
    reason = "BatchNorm needs two rows in a batch"
    if settings.batch_size == 1:
        raise InputError(f"{reason}. Raise it, or use another norm.", ("train", "batch_size"))
    if sizes.max() == 1 or (sizes.min() == 1 and not all(m.track_running_stats for m in layers)):
        message = f"{reason}, and {(sizes == 1).sum():,} client(s) hold only one."
        raise InputError(f"{message} Use fewer clients, or another norm.", ("clients",))
