"""An attacker's questions to its copy of the defense chain."""

from collections.abc import Sequence

from torch import Tensor

from fedray.core.errors import RunError
from fedray.core.jobs import Job, Upload
from fedray.core.shapes import described
from fedray.core.state import copy_state
from fedray.core.streams import stream
from fedray.engine.aggregation import Aggregator, Senders
from fedray.policies.defenses.chain import Defended


class DefenseQuery:
    """For one upload. All its questions meet the same noise, so their answers can be compared."""

    def __init__(self, aggregator: Aggregator, upload: Upload) -> None:
        self.aggregator, self.upload, self.population = (
            aggregator,
            upload,
            aggregator.setup.population,
        )

    def __call__(self, rows: Tensor, attackers: int, clients: Sequence[int] | None) -> Defended:
        job, size = self.upload.job, self.aggregator.exchange.layout.size
        if not isinstance(rows, Tensor) or rows.ndim != 2 or rows.shape[1] != size or not len(rows):
            raise RunError(f"`view.defend` takes [n, {size}] rows, not {described(rows)}.")
        members = self.population.members(int(self.population.attacker_group[job.client])).tolist()
        if clients is None:
            if not 0 <= attackers <= len(rows):
                raise RunError(f"`view.defend` got {len(rows)} rows for {attackers} attackers.")
            first, cycle = len(self.population), sorted(members, key=lambda one: one != job.client)
            own = [cycle[place % len(cycle)] for place in reversed(range(attackers))]
            clients = [*range(first, first + len(rows) - attackers), *own]
        if len(clients) != len(rows):
            raise RunError(f"`view.defend` got {len(rows)} rows for {len(clients)} clients.")
        attacked = [int(client) in members for client in clients]
        jobs = list(map(self._job, map(int, clients), attacked))
        report = self.upload.report or {}
        reports = tuple(copy_state(report, "a report", lambda _: True) for _ in jobs)
        seed = int(stream(self.aggregator.query_seed, "upload", job.serial).integers(2**63))
        rows = rows.detach().to(self.upload.values, copy=True)
        return self.aggregator.query(rows, Senders(jobs, reports, attacked), seed).defended(rows[0])

    def _job(self, client: int, attacked: bool) -> Job:
        """The attacker knows its own number of rows, and of the others the mean."""
        if attacked:
            return self.upload.job._replace(client=client)
        rows = max(1, len(self.population.rows) // len(self.population))
        return Job(0.0, 0, client, 0, self.aggregator.round, rows=rows)
