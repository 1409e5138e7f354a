"""Client halves that run in the calling process, with no Ray."""

from collections.abc import Mapping, Sequence

from fedray.core.arrays import Array
from fedray.core.jobs import ClientBuilder, Job, Upload, WorkerStatus


class InProcessWorkers:
    width = 1

    def __init__(self, device: str = "cpu") -> None:
        self.device = device

    def load(self, build: ClientBuilder, largest_message: int) -> None:
        self.client = build(self.device)

    def work(self, jobs: Sequence[Job], versions: Mapping[int, Array]) -> list[Upload]:
        return self.client.work(jobs, versions)

    def release(self, job: Job) -> None:
        """Each upload owns its memory."""

    def status(self) -> WorkerStatus:
        return WorkerStatus(actors=0)
