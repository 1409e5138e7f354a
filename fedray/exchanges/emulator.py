"""Distilling the middle blocks into the emulator, as Xiao et al.'s code does."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from fedray.models.transformer import Transformer
from fedray.tasks.pretrained import transformers
from fedray.tasks.task import Task
from fedray.training.job import TrainingContext, TrainingJob
from fedray.training.settings import Train

HIDDEN_WEIGHT = 30


def distil_emulator(
    model: Transformer,
    task: Task,
    last_middle_block: nn.Module,
    emulator: nn.ModuleList,
    emulating: Callable[[], AbstractContextManager[None]],
    settings: Train,
    rng: np.random.Generator,
) -> None:
    """Minimise 30 x mean((h_emulator - h_full)^2) / mean(h_full^2) on the public rows, where h is
    the output of the middle blocks. For a decoder, the language-model loss is added.
    """
    public, vocabulary = task.splits["public"], _language_head(task)
    parameters = list(emulator.requires_grad_(True).parameters())
    optimizer = torch.optim.AdamW(parameters, lr=settings.rate, weight_decay=0)
    training = TrainingJob(torch.zeros(0), np.arange(len(public)), rng)
    model.eval()
    batches = training.batches(TrainingContext(settings, public, task.loss, len(public)))
    for ids, _ in task.batches(public, batches):
        inputs = model.encode(ids)
        real = inputs["attention_mask"].bool()
        with torch.no_grad():
            teacher, _ = _hidden_states(model, last_middle_block, inputs)
        with emulating():
            student, final = _hidden_states(model, emulator[-1], inputs)
        loss = (
            HIDDEN_WEIGHT
            * (student - teacher)[real].square().mean()
            / teacher[real].square().mean()
        )
        if vocabulary is not None and real[:, 1:].any():
            with model.arithmetic(final):
                logits = vocabulary(final[:, :-1][real[:, 1:]]).float()
            loss = loss + nn.functional.cross_entropy(
                logits, inputs["input_ids"][:, 1:][real[:, 1:]]
            )
        loss.backward(inputs=parameters)
        optimizer.step()
        optimizer.zero_grad()
    emulator.requires_grad_(False)


def _hidden_states(
    model: Transformer, block: nn.Module, inputs: dict[str, Tensor]
) -> tuple[Tensor, Tensor]:
    """The hidden states after `block`, and after the whole model."""
    seen: list[Any] = []
    hook = block.register_forward_hook(lambda _block, _inputs, output: seen.append(output))
    with hook, model.arithmetic(inputs["input_ids"]):
        final = model.body(**inputs).last_hidden_state
    return (seen[0][0] if isinstance(seen[0], tuple) else seen[0]).float(), final.float()


def _language_head(task: Task) -> nn.Module | None:
    assert task.pretrained is not None
    library, files = transformers(), task.pretrained
    kind = type(files.config())
    if (
        kind in library.MODEL_FOR_MASKED_LM_MAPPING
        or kind not in library.MODEL_FOR_CAUSAL_LM_MAPPING
    ):
        return None
    decoder = files.load(library.AutoModelForCausalLM)
    head: nn.Module = decoder.get_output_embeddings()
    return head.to(task.device).requires_grad_(False)
