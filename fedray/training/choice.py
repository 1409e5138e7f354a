"""Which trainer a model gets. The choice depends on the scenario alone."""

from copy import deepcopy
from dataclasses import dataclass

import numpy as np
import torch
from torch import nn

from fedray.core.arrays import Array
from fedray.core.buffers import batch_norms, changing_tensors
from fedray.core.errors import InputError
from fedray.core.layout import local_tensors, trainable
from fedray.tasks.task import Task
from fedray.training.batched import BatchedTrainer
from fedray.training.dense import is_dense
from fedray.training.sequential import SequentialTrainer
from fedray.training.settings import Train
from fedray.training.stacking import StackedModel

LARGEST_STACKED = 1_000_000

Trainer = BatchedTrainer | SequentialTrainer


@dataclass(frozen=True)
class TrainerChoice:
    one_by_one_because: str | None = None

    def trainer(self, model: nn.Module, task: Task, device: str) -> Trainer:
        kind = SequentialTrainer if self.one_by_one_because else BatchedTrainer
        return kind(model, task, device)

    def __str__(self) -> str:
        reason = self.one_by_one_because
        return f"one by one, because {reason}" if reason else "in stacked cohorts"


def choose_trainer(model: nn.Module, task: Task, settings: Train) -> TrainerChoice:
    if settings.path == "one_by_one":
        return TrainerChoice("train.path says so")
    if reason := _ruled_out(model, task, settings):
        return _refuse_if_forced(reason, settings)
    size = sum(tensor.numel() for tensor in model.parameters())
    if settings.path == "auto" and size > LARGEST_STACKED:
        return TrainerChoice(f"stacking gains nothing above {LARGEST_STACKED:,} weights")
    convolutions = (nn.Conv1d, nn.Conv2d, nn.Conv3d)
    if settings.path == "auto" and any(isinstance(m, convolutions) for m in model.modules()):
        return TrainerChoice("stacked convolutions are slower on a CPU")
    return _refuse_if_forced(_obstacle(model, task), settings)


def _refuse_if_forced(obstacle: str | None, settings: Train) -> TrainerChoice:
    if obstacle and settings.path == "stacked":
        raise InputError(f"this model can't be stacked: {obstacle}.", ("train", "path"))
    return TrainerChoice(obstacle)


def _ruled_out(model: nn.Module, task: Task, settings: Train) -> str | None:
    if settings.max_grad_norm:
        return "its gradients are clipped"
    if not settings.algorithm.stackable:
        return f"{settings.algorithm.kind} can't be stacked"
    if local_tensors(model):
        return "each client keeps a part of it"
    own: str | None = getattr(model, "one_by_one_because", None)
    return own or (None if task.loss_is_per_row else "this task's loss is over a whole batch")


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
        stacked.backward(weights, inputs, masks, objective=torch.square)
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
