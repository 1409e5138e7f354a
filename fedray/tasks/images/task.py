"""Image classification, and the settings that all kinds of image data share."""

from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

from pydantic import BeforeValidator
from torch import Tensor, nn

from fedray.core.arrays import Array
from fedray.core.errors import InputError, under
from fedray.tasks.images.normalization import Normalization
from fedray.tasks.task import Data, Examples, Task


@dataclass
class ImageTask(Task):
    """Images are [channels, height, width] between 0 and 1, stored as bytes or as floats."""

    normalization: Normalization | None = None

    evaluation_batch: ClassVar[int] = 256

    def decode(self, stored: Tensor) -> Tensor:
        return stored if stored.is_floating_point() else stored.float().div_(255)

    def prepare_model(self, model: nn.Module) -> nn.Module:
        return self.normalization.attach(model) if self.normalization else model


def _constants_or_flag(block: Any) -> Normalization | bool:
    """Validating the union itself would put the names of its types into an error's key."""
    if isinstance(block, str):
        raise InputError("should be true, false, or as in {mean: [0.5], std: [0.5]}.")
    return block if isinstance(block, bool) else Normalization.model_validate(block)


class ImageData(Data):
    default_model: ClassVar[str] = "cnn"
    task_class: ClassVar[type[ImageTask]] = ImageTask
    usual_normalization: ClassVar[Normalization | None] = None

    normalize: Annotated[Normalization | bool, BeforeValidator(_constants_or_flag)] = False
    """The model gets (pixel - mean) / std. `true` takes a named set's usual constants, or else
    those of the training images. Or give them, as in {mean: [0.5], std: [0.5]}."""

    def image_task(
        self, splits: dict[str, Examples], classes: list[str], description: dict[str, Any]
    ) -> ImageTask:
        images = splits["train"].inputs
        shape, normalization = images.shape[1:], self._normalization(images)
        if normalization:
            description = description | {"normalization": normalization.model_dump()}
        return self.task_class(
            splits, classes, shape, None, description, shape, normalization=normalization
        )

    def _normalization(self, images: Array) -> Normalization | None:
        if isinstance(self.normalize, Normalization):
            with under("normalize"):
                return self.normalize.for_channels(images.shape[1])
        return (self.usual_normalization or Normalization.of(images)) if self.normalize else None


def image_shape(task: Task, who: str) -> tuple[int, ...]:
    if task.image_shape is None:
        raise InputError(f"{who} needs images, and this data has none.", ("kind",))
    return task.image_shape
