from dataclasses import dataclass
from typing import ClassVar

from torch import Tensor

from fedray.core.arrays import Array
from fedray.core.errors import InputError
from fedray.tasks.splits import split_examples
from fedray.tasks.task import Data, Task


@dataclass
class ImageTask(Task):
    """Stored as bytes; models see [channels, height, width] between 0 and 1."""

    evaluation_batch: ClassVar[int] = 256

    def decode(self, stored: Tensor) -> Tensor:
        return stored / 255


def image_task(
    data: Data, pixels: Array, labels: Array, classes: list[str], given_test_rows: int
) -> ImageTask:
    splits = split_examples(data, pixels, labels, given_test_rows)
    return ImageTask(splits, classes, pixels.shape[1:], image_shape=pixels.shape[1:])


def image_shape(task: Task, who: str) -> tuple[int, ...]:
    if task.image_shape is None:
        raise InputError(f"{who} needs images, and this data has none.", ("kind",))
    return task.image_shape
