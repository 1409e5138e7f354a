"""The base of the exchanges that train a small part of a pretrained model."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar

from torch import nn

from fedray.config.setup import Setup
from fedray.core.errors import InputError
from fedray.exchanges.deltas import WeightExchange
from fedray.models.hf import Hf
from fedray.models.transformer import Classifier
from fedray.tasks.text.task import TextTask


class Adapters(WeightExchange):
    train_defaults: ClassVar[dict[str, Any]] = {"optimizer": "adamw"}

    def adapt(self, classifier: Classifier) -> Classifier:
        """Freeze every parameter that is not uploaded."""
        raise NotImplementedError

    def arrange(self, setup: Setup, model: nn.Module) -> Classifier:
        settings = setup.scenario.model
        if not isinstance(settings, Hf) or not isinstance(model, Classifier):
            message = f"{self.kind} needs `model: {{kind: hf}}` and sentences to classify."
            raise InputError(message, ("exchange", "kind"))
        if settings.tune != "all" or settings.last_blocks:
            key = "model", "last_blocks" if settings.last_blocks else "tune"
            raise InputError(f"with {self.kind}, the exchange decides what trains.", key)
        return self.adapt(model)


def tokenizer_saver(setup: Setup) -> Callable[[Path], object]:
    assert isinstance(setup.task, TextTask) and setup.task.pretrained is not None
    save: Callable[[Path], object] = setup.task.pretrained.tokenizer().save_pretrained
    return save
