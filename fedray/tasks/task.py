"""What the engine needs from a kind of data: examples, models, a loss and metrics."""

from dataclasses import dataclass, field
from functools import cached_property
from hashlib import sha256
from typing import Annotated, Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from fedray.core.arrays import Array
from fedray.core.kinds import Family, Kind
from fedray.core.settings import BelowOne, Whole
from fedray.core.streams import torch_seeded

DATA = Family("data", "kind of data", default="table")
MODELS = Family("models", "model", default="mlp")

Metrics = dict[str, float]


@dataclass(frozen=True)
class Examples:
    inputs: Array
    labels: Array

    def __len__(self) -> int:
        return len(self.labels)


@dataclass
class Task:
    """Classification. Other tasks override the loss and the metrics."""

    splits: dict[str, Examples]
    """`train`, `validation`, `test`, `public` and `trusted`: disjoint, and some may be empty."""
    classes: list[str]
    input_shape: tuple[int, ...]
    """Of one example, as a model receives it."""
    owners: Array | None = None
    """For a partition by column, each training row's value there."""
    description: dict[str, Any] = field(default_factory=dict)
    """How raw data became inputs, stored with the run."""

    evaluation_batch: ClassVar[int] = 2048

    def decode(self, stored: Tensor) -> Tensor:
        """A model's inputs from their stored form, which may be more compact."""
        return stored

    def batch(self, examples: Examples, rows: Array, device: str = "cpu") -> tuple[Tensor, Tensor]:
        """Fresh tensors, as the examples may lie in memory that other processes share."""
        inputs = torch.from_numpy(examples.inputs.take(rows, axis=0)).to(device)
        labels = torch.from_numpy(examples.labels.take(rows, axis=0)).to(device)
        return self.decode(inputs), labels

    def loss(self, outputs: Tensor, labels: Tensor) -> Tensor:
        """One loss an example."""
        return nn.functional.cross_entropy(outputs, labels, reduction="none")

    @torch.no_grad()
    def predict(self, model: nn.Module, examples: Examples, device: str = "cpu") -> Tensor:
        model.eval()
        cuts = range(self.evaluation_batch, len(examples), self.evaluation_batch)
        batches = np.split(np.arange(len(examples)), cuts)
        return torch.cat([model(self.batch(examples, rows, device)[0]) for rows in batches]).cpu()

    def evaluate(self, model: nn.Module, split: str, device: str = "cpu") -> Metrics:
        examples = self.splits[split]
        return self.score(self.predict(model, examples, device), torch.tensor(examples.labels))

    def score(self, outputs: Tensor, labels: Tensor) -> Metrics:
        """Balanced accuracy is the mean recall of the classes that occur. NaN is never right."""
        right = ((outputs.argmax(dim=1) == labels) & ~outputs.isnan().any(dim=1)).double()
        counts = labels.bincount()
        recalls = labels.bincount(right)[counts > 0] / counts[counts > 0]
        return {
            "accuracy": right.mean().item(),
            "balanced_accuracy": recalls.mean().item(),
            "loss": self.loss(outputs.double(), labels).mean().item(),
        }

    @cached_property
    def fingerprint(self) -> str:
        digest = sha256()
        for examples in self.splits.values():
            digest.update(examples.inputs.tobytes())
            digest.update(examples.labels.tobytes())
        return digest.hexdigest()


class Data(Kind):
    family: ClassVar[Family] = DATA
    default_model: ClassVar[str] = "mlp"

    test_fraction: BelowOne | None = None
    """The share of rows held out for testing: 0.2, unless the data has test rows of its own."""
    validation_fraction: BelowOne = 0.0
    """The share held out for choosing settings."""
    public_fraction: BelowOne = 0.0
    """The share that everyone may see, without its labels."""
    trusted_fraction: BelowOne = 0.0
    """The share that the server holds."""
    split_seed: Whole = 0
    """Seeds the splits. It is apart from `seed`, so that no seed tunes on another's test rows."""

    def load(self, owner_column: str | None) -> Task:
        raise NotImplementedError


class Model(Kind):
    family: ClassVar[Family] = MODELS

    def build(self, task: Task) -> nn.Module:
        """A plain module from a batch of inputs to a batch of outputs."""
        raise NotImplementedError

    def create(self, task: Task, rng: np.random.Generator) -> nn.Module:
        """Training is in float32 whatever type the model came in, so small steps aren't lost."""
        with torch_seeded(rng):
            return self.build(task).float()


AnyData = Annotated[Data, DATA]
AnyModel = Annotated[Model, MODELS]
