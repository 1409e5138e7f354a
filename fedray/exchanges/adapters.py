"""The base of the exchanges that train a small part of a pretrained model."""

import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

from torch import nn

from fedray.config.setup import Setup
from fedray.core.errors import InputError
from fedray.exchanges.deltas import WeightExchange
from fedray.models.hf import Hf
from fedray.models.transformer import Transformer
from fedray.models.vision import PREPROCESSOR


class Adapters(WeightExchange):
    train_defaults: ClassVar[dict[str, Any]] = {"optimizer": "adamw"}

    def adapt(self, model: Transformer) -> Transformer:
        """Freeze every parameter that is not uploaded."""
        raise NotImplementedError

    def arrange(self, setup: Setup, model: nn.Module) -> Transformer:
        settings = setup.scenario.model
        if not isinstance(settings, Hf) or not isinstance(model, Transformer):
            raise InputError(f"{self.kind} needs `model: {{kind: hf}}`.", ("exchange", "kind"))
        if settings.tune != "all" or settings.last_blocks:
            key = "model", "last_blocks" if settings.last_blocks else "tune"
            raise InputError(f"with {self.kind}, the exchange decides what trains.", key)
        return self.adapt(model)


def tokenizer_saver(setup: Setup) -> Callable[[Path], object]:
    """For images, it saves the settings of their preprocessing."""
    files = setup.task.pretrained
    assert files is not None
    if setup.task.image_shape:
        return partial(shutil.copy, files.folder / PREPROCESSOR)
    save: Callable[[Path], object] = files.tokenizer().save_pretrained
    return save
