"""Workers in the calling process, with no Ray. Uploads stay on the device."""

from collections.abc import Sequence

from fedray.config.setup import Setup
from fedray.core.devices import fits_on
from fedray.core.jobs import (
    Backlog,
    ClientBuilder,
    EvaluationJob,
    Job,
    Measurement,
    Upload,
    Versions,
    WorkerStatus,
)


class InProcessWorkers:
    overlaps, width = False, 1

    def __init__(self, setup: Setup) -> None:
        self.device, self.clients = setup.device, len(setup.population)
        self.on_one_device = setup.server_device == setup.device != "cpu"

    def load(self, build: ClientBuilder, largest_message: int) -> None:
        self.client = build(self.device)
        # A state is at most a model and its two moments.
        all_states = 3 * largest_message * self.clients
        self.states_stay = self.on_one_device and fits_on(self.device, all_states)

    def exchange(
        self, backlog: Backlog, versions: Versions, wait: bool
    ) -> tuple[Sequence[Job | EvaluationJob], Sequence[Upload | Measurement]]:
        """Nothing is computed until something is needed, and then as much as can go with it."""
        if not wait:
            return [], []
        if not backlog.urgent_training:
            return backlog.evaluation, self.client.evaluate(backlog.evaluation, versions)
        uploads = self.client.work(backlog.training, versions)
        for upload in () if self.states_stay else uploads:
            upload.move_state_to_host()
        return backlog.training, uploads

    def release(self, job: Job) -> None:
        """Each upload owns its memory."""

    def status(self) -> WorkerStatus:
        return WorkerStatus(actors=0)
