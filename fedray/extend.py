"""What a plugin builds on. Import from here: the modules behind these names may move."""

from fedray.config.latency import Latency
from fedray.config.protocol import FederatedProtocol, Traffic
from fedray.core import geometry
from fedray.core.errors import InputError
from fedray.core.self_trained import SelfTrained
from fedray.core.updates import Updates
from fedray.engine.protocols import Asynchronous, Sync
from fedray.models.base import Model
from fedray.policies.attacks.base import Attack, InformedAttack, LocalView, UploadView
from fedray.policies.defenses.base import Context, ServerView, Stage
from fedray.policies.defenses.chain import Defended
from fedray.tasks.arrays import task_from_arrays
from fedray.tasks.backdoor import Backdoor
from fedray.tasks.partitions import Partition
from fedray.tasks.task import Data, Task, Trigger
from fedray.training.algorithm import ClientAlgorithm, ClientView, RoundView
from fedray.training.steering import Steering, Trainee

__all__ = [
    "Asynchronous",
    "Attack",
    "Backdoor",
    "ClientAlgorithm",
    "ClientView",
    "Context",
    "Data",
    "Defended",
    "FederatedProtocol",
    "InformedAttack",
    "InputError",
    "Latency",
    "LocalView",
    "Model",
    "Partition",
    "RoundView",
    "SelfTrained",
    "ServerView",
    "Stage",
    "Steering",
    "Sync",
    "Task",
    "Traffic",
    "Trainee",
    "Trigger",
    "Updates",
    "UploadView",
    "geometry",
    "task_from_arrays",
]
