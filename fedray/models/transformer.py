"""Wrappers that give a transformer the interface that training expects, and its export."""

import importlib
import os
import pickle
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from safetensors.torch import save_file
from torch import Tensor, nn

from fedray.core.arrays import Array
from fedray.core.errors import InputError, under
from fedray.tasks.text.task import PADDING

REMOTE_CODE = "transformers_modules."
TOKENS_A_PASS = 64
"""One more pass through a network reads all its weights again, which costs about so many tokens."""


def group_sizes(lengths: list[int], overhead: int) -> list[int]:
    """Cut rising lengths into the groups with the fewest padded tokens, and `overhead` for each."""
    best: dict[int, tuple[int, list[int]]] = {0: (0, [])}
    for end, length in enumerate(lengths, 1):
        if end == len(lengths) or lengths[end] > length:
            best[end] = min(
                (cost + overhead + (end - start) * length, [*sizes, end - start])
                for start, (cost, sizes) in best.items()
            )
    return best[len(lengths)][1]


class Flattened(nn.Module):
    """One linear layer on the hidden states of all positions, padding included."""

    def __init__(self, base_model: Any, length: int, classes: int) -> None:
        super().__init__()
        self.base_model, self.config = base_model, base_model.config
        self.score = nn.Linear(length * self.config.hidden_size, classes)

    def forward(self, **inputs: Tensor) -> SimpleNamespace:
        hidden = self.base_model(**inputs).last_hidden_state
        return SimpleNamespace(logits=self.score(hidden.flatten(1)))

    def save_pretrained(self, folder: Path) -> None:
        self.base_model.save_pretrained(folder)
        save_file(self.score.state_dict(), folder / "head.safetensors")


class Transformer(nn.Module):
    """A pretrained network of the transformers library."""

    one_by_one_because = "its batches differ in length"
    stateless = True
    """Running it leaves no trace in it, so one copy can both train and evaluate."""

    def __init__(self, network: Any, autocast: bool) -> None:
        super().__init__()
        self.network: Any = network
        self.autocast = autocast

    def arithmetic(self, like: Tensor) -> torch.autocast:
        return torch.autocast(like.device.type, torch.bfloat16, enabled=self.autocast)

    @property
    def body(self) -> Any:
        """The network without its head, also below peft's wrapper."""
        wrapped = hasattr(self.network, "get_base_model")
        return (self.network.get_base_model() if wrapped else self.network).base_model

    def encode(self, ids: Tensor) -> dict[str, Tensor]:
        """The body's inputs."""
        raise NotImplementedError

    def heads(self) -> dict[str, nn.Module]:
        """The layers that are new for this task, and so train beside any adapter."""
        return {}

    def blocks(self) -> tuple[nn.Module, str]:
        """The module that holds the list of transformer blocks, and the list's name there."""
        count = getattr(self.network.config, "num_hidden_layers", None)
        for holder in self.body.modules():
            for name, child in holder.named_children():
                if isinstance(child, nn.ModuleList) and len(child) == count:
                    return holder, name
        with under("model", root=True):
            raise InputError("this model has no single list of its blocks.", ("name",))


class Classifier(Transformer):
    def encode(self, ids: Tensor) -> dict[str, Tensor]:
        mask = ids != PADDING
        if not isinstance(self.network, Flattened):
            longest = int(mask.sum(dim=1).max())
            ids, mask = ids[:, :longest], mask[:, :longest]
        padded = ids.masked_fill(~mask, self.network.config.pad_token_id)
        return {"input_ids": padded, "attention_mask": mask.long()}

    def forward(self, ids: Tensor) -> Tensor:
        """On a CPU, rows of similar length pass together, so that little is spent on padding."""
        if not ids.is_cpu or isinstance(self.network, Flattened):
            return self._logits(ids)
        lengths, order = (ids != PADDING).sum(dim=1).sort(stable=True)
        parts = ids[order].split(group_sizes(lengths.tolist(), TOKENS_A_PASS))
        return torch.cat([self._logits(part) for part in parts])[order.argsort()]

    def _logits(self, ids: Tensor) -> Tensor:
        with self.arithmetic(ids):
            logits: Tensor = self.network(**self.encode(ids)).logits
        return logits.float()

    def heads(self) -> dict[str, nn.Module]:
        return {
            name: child
            for name, child in self.network.named_children()
            if child is not self.network.base_model and list(child.parameters())
        }


class PickledModel:
    """A snapshot of a model for the client actors, which then need no model file.

    The bytes pass through the object store only, and are never written to the run folder.
    """

    def __init__(self, model: nn.Module) -> None:
        self.content = np.frombuffer(pickle.dumps(model), dtype=np.uint8)
        # The trusted code that came with the model, which another machine has never fetched.
        names = {type(getattr(part, "config", part)).__module__ for part in model.modules()}
        names |= {type(part).__module__ for part in model.modules()}
        paths = [Path(*name.split(".")[:-1]) for name in names if name.startswith(REMOTE_CODE)]
        self.code = {
            folder / path.name: path.read_bytes()
            for folder in paths
            for path in (_modules_folder() / folder).glob("*.py")
        }

    def __call__(self) -> nn.Module:
        for name, source in self.code.items():
            if not (path := _modules_folder() / name).exists() or path.read_bytes() != source:
                path.parent.mkdir(parents=True, exist_ok=True)
                partial = path.with_suffix(f".{os.getpid()}")
                partial.write_bytes(source)
                partial.replace(path)  # Other actors may be reading it.
                importlib.invalidate_caches()
        model: nn.Module = pickle.loads(self.content.data)
        return model


def _modules_folder() -> Path:
    from transformers import dynamic_module_utils

    dynamic_module_utils.init_hf_modules()  # Puts it on the import path.
    return Path(dynamic_module_utils.HF_MODULES_CACHE)


def saved(name: str, *savers: Callable[[Path], object]) -> dict[str, Array]:
    """The files that the savers write, by their path below a folder of that name."""
    with TemporaryDirectory() as scratch:
        for save in savers:
            save(Path(scratch))
        paths = sorted(path for path in Path(scratch).iterdir() if path.suffix != ".md")
        return {f"{name}/{path.name}": np.fromfile(path, dtype=np.uint8) for path in paths}
