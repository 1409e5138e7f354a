"""Old versions of the model are kept only while they are needed."""

import numpy as np
import pytest
from support import simulate, tiny

from fedray.engine.model_store import ModelStore


def test_old_versions_and_results_are_freed():
    protocol = {"kind": "fedasync", "concurrency": 5}
    outcome = simulate(tiny(rounds=500, protocol=protocol, evaluate={"every": 500}))
    scheduler = outcome.simulation.scheduler
    assert len(scheduler.models.versions) <= 5 and len(scheduler.queue.uploads) <= 5


def test_a_version_stays_until_all_its_holders_have_released_it():
    store = ModelStore()
    store.publish(0, np.zeros(1))
    store.acquire(0)
    store.acquire(0)
    store.publish(1, np.ones(1))
    store.publish(2, np.ones(1))
    store.release(0)
    assert set(store.versions) == {0, 2}
    store.release(0)
    assert set(store.versions) == {2}


@pytest.mark.parametrize("restart_every", [None, 3])
@pytest.mark.parametrize(
    "protocol", ["fedbuff", "basgd", {"kind": "sync", "deadline": 40}], ids=str
)
def test_only_the_versions_of_pending_jobs_are_kept(protocol, restart_every):
    scenario = tiny(rounds=10, protocol=protocol, clients={"count": 30, "drop_rate": 0.2})
    scheduler = simulate(scenario, restart_every=restart_every).simulation.scheduler
    needed = {job.version for job in scheduler.pending if not job.lost}
    assert set(scheduler.models.versions) == needed | {10}
