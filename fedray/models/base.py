"""The interface of a kind of model."""

from collections.abc import Callable
from functools import partial
from typing import Annotated, ClassVar, Self

import numpy as np
from torch import Tensor, nn

from fedray.core.buffers import mark_changing
from fedray.core.errors import InputError
from fedray.core.kinds import Family, Kind
from fedray.core.layout import named_tensors
from fedray.core.shapes import described
from fedray.core.streams import stream, torch_seeded
from fedray.core.targets import Call
from fedray.models.one_logit import allow_one_logit
from fedray.tasks.task import Task

MODELS = Family("models", "model", default="mlp")


class Model(Kind):
    family: ClassVar[Family] = MODELS
    libraries: ClassVar[tuple[str, ...]] = ()
    """Optional libraries whose versions can change its results."""

    def with_precision(self, has_bfloat16: Callable[[], bool]) -> Self:
        """With any choice made that depends on what the device computes fast."""
        return self

    def adapt(self, task: Task) -> Task:
        """The task in the form that this model reads."""
        if not task.input_shape:
            raise InputError(
                "text needs a language model: `hf`, `char_lstm`, or `lstm` for authored_text."
            )
        return task

    def outline(self, task: Task) -> nn.Module:
        """The model for checks before a run. It may lack weights that are costly to load."""
        return self.create(task, stream(0, "outline"))

    def build(self, task: Task) -> nn.Module:
        """Return a torch module that maps a batch of inputs to a batch of outputs."""
        raise InputError(f"{self.kind} makes no model. Override `build`.")

    def create(self, task: Task, rng: np.random.Generator) -> nn.Module:
        """Build the seeded model in float32, whatever its type, so that small steps aren't lost."""
        with torch_seeded(rng):
            model = self._materialised(task)
            step = partial(task.try_batch, training=True)
            mark_changing(model, partial(self._materialised, task), step)
        return task.prepare_model(model)

    def stored_tensors(self, model: nn.Module) -> dict[str, Tensor]:
        """What a run's model.safetensors holds."""
        return named_tensors(model)

    def pickled(self, model: nn.Module) -> Callable[[], nn.Module] | None:
        """Pickle the model for actors that can't build it, or return None if they can."""
        return None

    def _materialised(self, task: Task) -> nn.Module:
        model = self.build(task)
        if not isinstance(model, nn.Module):
            raise InputError(f"`build` returned {described(model)}, where a torch module is due.")
        model.float()
        if any(map(nn.parameter.is_lazy, [*model.parameters(), *model.buffers()])):
            # Lazy modules get their shapes from a first batch, and draw their weights then.
            task.try_batch(model, training=False, check_outputs=False)
        if not type(self).__module__.startswith("fedray.") or isinstance(self, Call):
            allow_one_logit(model, task)
        return model


AnyModel = Annotated[Model, MODELS]
