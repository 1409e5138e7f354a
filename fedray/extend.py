"""What a plugin builds on. Import from here: the modules behind these names may move."""

from fedray.core import geometry
from fedray.core.errors import InputError
from fedray.core.self_trained import SelfTrained
from fedray.core.updates import Updates
from fedray.models.base import Model
from fedray.policies.attacks.base import Attack, InformedAttack, LocalView, UploadView
from fedray.policies.defenses.base import Context, Stage
from fedray.tasks.arrays import task_from_arrays
from fedray.tasks.task import Data, Task
from fedray.training.steering import Steering, Trainee

__all__ = [
    "Attack",
    "Context",
    "Data",
    "InformedAttack",
    "InputError",
    "LocalView",
    "Model",
    "SelfTrained",
    "Stage",
    "Steering",
    "Task",
    "Trainee",
    "Updates",
    "UploadView",
    "geometry",
    "task_from_arrays",
]
