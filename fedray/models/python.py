"""A user's own module, with no plugin class around it."""

from inspect import signature

from torch import nn

from fedray.core.targets import Call
from fedray.models.base import Model
from fedray.tasks.task import Task


class PythonModel(Model, Call):
    """Your own torch module: `target` is its class, or a function that returns it, such as
    `torchvision.models:resnet18` or `timm:create_model`. If it has a parameter `task`, it gets the
    task, with its `input_shape` and `classes`.
    """

    kind: str = "python"

    def build(self, task: Task) -> nn.Module:
        wants_task = "task" in signature(self.resolve()).parameters
        model: nn.Module = self.call(**{"task": task} if wants_task else {})
        return model
