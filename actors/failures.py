"""What to tell the user when a run has failed."""

import torch
from ray.exceptions import (
    ActorUnschedulableError,
    ObjectLostError,
    ObjectStoreFullError,
    OutOfMemoryError,
    RayActorError,
    RayTaskError,
)

from fedray.core.errors import RunError, ServerLost

SMALLER_ROUNDS = "the updates of a round (protocol.per_round, concurrency or buffer)"


def root_cause(error: BaseException) -> BaseException:
    while isinstance(error, RayTaskError):
        error = error.cause
    return error


def server_was_lost(error: BaseException) -> bool:
    lost = ServerLost | RayActorError | ObjectLostError | ActorUnschedulableError
    return isinstance(error, lost) and not isinstance(error, RayTaskError)


def advice(error: BaseException) -> str:
    """Anything that fedray can't explain, such as a plugin's exception, keeps its traceback."""
    cause = root_cause(error)
    if isinstance(cause, torch.OutOfMemoryError):
        return (
            "the run is out of GPU memory. Raise resources.gpus_per_actor, or in a new run lower "
            "train.batch_size or set resources.server_device to cpu."
        )
    host_memory = MemoryError | OutOfMemoryError | ObjectStoreFullError
    if isinstance(cause, host_memory) or "can't allocate memory" in str(cause):
        return (
            "the run is out of memory. Lower resources.actors, or in a new run "
            f"train.batch_size or {SMALLER_ROUNDS}."
        )
    if server_was_lost(error):
        return (
            "the parameter server keeps dying. If the system ended it for want of memory, lower "
            f"resources.actors, or in a new run {SMALLER_ROUNDS}."
        )
    if isinstance(error, OSError) and not isinstance(error, RayTaskError):
        return f"can't write the run's folder: {error}."
    return str(cause if isinstance(cause, RunError) else error)
