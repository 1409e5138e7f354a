"""What the workers are offered, and when."""

from support import set_up, tiny
from support.simulation import RecordingWorkers

from fedray.engine.simulation import Simulation


def first_offers(scenario, rounds):
    """The training jobs that are on offer when the server first waits, in each round."""
    setup, offers = set_up(scenario), {}

    class Workers(RecordingWorkers):
        def exchange(self, backlog, versions, wait):
            offers.setdefault(simulation.round, backlog)
            return super().exchange(backlog, versions, wait)

    simulation = Simulation(setup, Workers(setup))
    for _ in range(rounds):
        simulation.play_round()
    return offers


def test_the_open_rounds_jobs_come_longest_first_and_later_ones_by_arrival():
    protocol = {"kind": "fedbuff", "concurrency": 20, "buffer": 5}
    clients = {"count": 60, "partition": "dirichlet"}
    [backlog] = first_offers(tiny(rounds=50, clients=clients, protocol=protocol), 1).values()
    needed, later = backlog.training[:5], backlog.training[5:]
    # The first 20, and one more for each arrival but the last.
    assert (backlog.urgent_training, len(later)) == (5, 19)
    assert [job.rows for job in needed] == sorted((job.rows for job in needed), reverse=True)
    assert later == sorted(later) and max(needed) < later[0]


def test_jobs_that_arrive_after_the_last_round_are_not_computed():
    protocol = {"kind": "fedbuff", "concurrency": 12, "buffer": 3}
    assert len(first_offers(tiny(rounds=2, protocol=protocol), 1)[1].training) == 6
