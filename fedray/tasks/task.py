"""What the engine needs from a kind of data: examples, models, a loss and metrics."""

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from hashlib import sha256
from typing import Annotated, Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from fedray.core.arrays import Array, State
from fedray.core.errors import InputError
from fedray.core.kinds import Family, Kind
from fedray.core.self_trained import SelfTrained
from fedray.core.settings import BelowOne, Count, Whole
from fedray.core.shapes import described

DATA = Family("data", "kind of data", default="table")

Metrics = dict[str, float]
TRIAL_ROWS = 3


@dataclass(frozen=True)
class Examples:
    inputs: Array
    labels: Array

    def __len__(self) -> int:
        return len(self.labels)


@dataclass(frozen=True)
class ClientSample:
    """One client at the end of a run: an attacker that crafted its rows, if there is one."""

    rows: Array
    crafted: Examples | None
    model: AbstractContextManager[nn.Module]
    """The final model, with the tensors that this client keeps for itself."""


@dataclass(frozen=True)
class Trigger:
    """A backdoor's goal, fitted to a task."""

    target: int

    def stamp(self, inputs: Tensor, part: tuple[int, int] = (0, 1)) -> Tensor:
        """New inputs that carry the trigger, or only part i of n of it."""
        raise NotImplementedError

    def relabel(self, stamped: Tensor, labels: Tensor) -> Tensor:
        """The labels that the stamped inputs should get."""
        return torch.full_like(labels, self.target)

    @property
    def most_parts(self) -> int:
        return 1

    def as_learned(self, attack_states: Iterable[tuple[int, State]]) -> "Trigger":
        """For a learned trigger, its latest form, from the attacks' states on each client."""
        return self


@dataclass
class Task:
    """Classification. Other tasks override the loss and the metrics."""

    splits: dict[str, Examples]
    """`train`, `validation`, `test`, `public` and `trusted`: disjoint, and some may be empty."""
    classes: list[str]
    input_shape: tuple[int, ...]
    """The shape of one example, as a model receives it."""
    owners: Array | None = None
    """For a partition by column, each training row's value there."""
    description: dict[str, Any] = field(default_factory=dict)
    """How raw data became inputs, stored with the run."""
    image_shape: tuple[int, ...] | None = None
    """Channels, height and width, if the inputs are images between 0 and 1."""
    trigger: Trigger | None = None

    evaluation_batch: ClassVar[int] = 2048
    classifies: ClassVar[bool] = True
    """Whether each row has one class, and a loss that does not depend on the rest of its batch."""
    one_client_an_owner: ClassVar[bool] = False
    """Whether owners are left out, instead of merged, when there are fewer clients than owners."""
    metrics: ClassVar[tuple[str, ...]] = ("accuracy", "balanced_accuracy", "loss")

    @property
    def loss_is_per_row(self) -> bool:
        """Whether a row's loss is independent of the rest of its batch, as stacking needs."""
        return self.classifies

    def check_model(self, model: nn.Module) -> None:
        """Run one batch in both modes, and raise InputError if the model can't do this task."""
        if not any(parameter.requires_grad for parameter in model.parameters()):
            raise InputError("has no weights to train.")
        # The outline of a pretrained model has no values to compute with.
        if not any(parameter.is_meta for parameter in model.parameters()):
            self.try_batch(model, training=False)
            self.try_batch(model, training=True)

    def try_batch(self, model: nn.Module, training: bool) -> None:
        train = self.splits["train"]
        inputs, labels = self.batch(train, np.arange(TRIAL_ROWS) % len(train))
        try:
            with torch.random.fork_rng(devices=[]), torch.set_grad_enabled(training):
                model.train(training)
                if isinstance(model, SelfTrained) and training:
                    model.objective(inputs, labels, self.loss)
                    return
                outputs = model(inputs)
        except Exception as error:
            reason = f"{type(error).__name__}: {error}".splitlines()[0]
            mode = "training" if training else "evaluation"
            raise InputError(f"fails on {described(inputs)} in {mode} mode: {reason}") from error
        self.check_outputs(outputs, labels)

    def check_outputs(self, outputs: object, labels: Tensor) -> None:
        expected = [len(labels), len(self.classes), *labels.shape[1:]]
        if not isinstance(outputs, Tensor) or list(outputs.shape) != expected:
            raise InputError(
                f"returned {described(outputs)} for {len(labels)} rows, where a tensor of shape "
                f"{expected} is due: one output for each class."
            )

    def prepare_model(self, model: nn.Module) -> nn.Module:
        """A newly built model with what the data adds to it, such as normalising its inputs."""
        return model

    def for_clients(self) -> "Task":
        """A copy without the path to a pretrained model's files."""
        return self

    def packed(self) -> Callable[[], "Task"]:
        """A function that restores the task on an actor, whose node may not share our disk."""
        return partial(replace, self)

    def exports(
        self, split: str, final_model: AbstractContextManager[nn.Module], client: ClientSample
    ) -> dict[str, bytes]:
        """Further files for the run's folder, by name."""
        return {}

    def decode(self, stored: Tensor) -> Tensor:
        """A model's inputs from their stored form, which may be more compact."""
        return stored

    def batch(self, examples: Examples, rows: Array, device: str = "cpu") -> tuple[Tensor, Tensor]:
        """Fresh tensors, as the examples may lie in memory that other processes share."""
        inputs = torch.from_numpy(examples.inputs.take(rows, axis=0)).to(device)
        labels = torch.from_numpy(examples.labels.take(rows, axis=0)).to(device)
        return self.decode(inputs), labels

    def loss(self, outputs: Tensor, labels: Tensor) -> Tensor:
        """One loss per example."""
        return nn.functional.cross_entropy(outputs, labels, reduction="none")

    @torch.no_grad()
    def predict(
        self, model: nn.Module, examples: Examples, device: str = "cpu", triggered: bool = False
    ) -> Tensor:
        model.eval()
        outputs = []
        cuts = range(self.evaluation_batch, len(examples), self.evaluation_batch)
        for rows in np.split(np.arange(len(examples)), cuts):
            inputs, _ = self.batch(examples, rows, device)
            outputs.append(
                model(self.trigger.stamp(inputs) if triggered and self.trigger else inputs)
            )
        return torch.cat(outputs).cpu()

    def evaluate(self, model: nn.Module, split: str, device: str = "cpu") -> Metrics:
        examples = self.splits[split]
        metrics = self.score(self.predict(model, examples, device), torch.tensor(examples.labels))
        if self.trigger is not None:
            # Rows that are of the target class anyway would count as successes.
            others = examples.labels != self.trigger.target
            non_target = Examples(examples.inputs[others], examples.labels[others])
            outputs = self.predict(model, non_target, device, triggered=True)
            targets = torch.full((len(non_target),), self.trigger.target)
            metrics["backdoor_accuracy"] = self.score(outputs, targets)["accuracy"]
        return metrics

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
        return self.digest()

    def digest(self, salt: str = "") -> str:
        digest = sha256(salt.encode())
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
    max_train_rows: Count | None = None
    """Use at most this many training rows, as a stratified sample."""
    max_test_rows: Count | None = None
    max_validation_rows: Count | None = None
    split_seed: Whole = 0
    """Seeds the splits. It is separate from `seed`, so that no seed tunes on another's test
    rows."""

    def load(self, owner_column: str | None) -> Task:
        raise InputError(f"{self.kind} reads no data. Override `load`.")

    def default_partition(self) -> dict[str, Any]:
        return {"kind": "iid"}

    def most_rows(self, split: str) -> int | None:
        return getattr(self, f"max_{split}_rows", None)


AnyData = Annotated[Data, DATA]
