"""The engine against the formulas, worked from the uploads that the clients computed."""

import numpy as np
import pytest
from support import attackers, set_up, simulate, tiny

import fedray
from fedray.engine.protocols import FedAsync


def traced(*seconds, **more):
    return {"count": len(seconds), "latency": {"kind": "trace", "seconds": seconds}, **more}


def test_sync_weighs_by_examples():
    outcome = simulate(tiny(clients={"count": 12, "partition": "dirichlet"}))
    sizes = outcome.simulation.setup.population.sizes
    for round_, rows in outcome.updates.groupby("round"):
        assert rows.client.nunique() == 6
        change = np.average(outcome.uploads(round_), axis=0, weights=sizes[rows.client])
        expected = outcome.versions[round_ - 1] + change
        np.testing.assert_allclose(outcome.versions[round_], expected, atol=1e-6)


def test_a_hand_worked_timeline():
    protocol = {"kind": "fedbuff", "concurrency": 3, "buffer": 2}
    outcome = simulate(tiny(rounds=3, clients=traced(10, 24, 37), protocol=protocol))
    columns = ["round", "client", "dispatched_round", "dispatched_at", "arrived_at", "staleness"]
    assert outcome.updates[columns].to_numpy().tolist() == [
        [1, 0, 1, 0, 10, 0],
        [1, 0, 1, 10, 20, 0],
        [2, 1, 1, 0, 24, 1],
        [2, 0, 2, 20, 30, 0],
        [3, 2, 1, 0, 37, 2],
        [3, 0, 3, 30, 40, 0],
    ]
    assert outcome.rounds.virtual_time.tolist() == [20, 30, 40]


def test_fedbuff_damps_each_delta_and_divides_by_the_buffer():
    protocol = {"kind": "fedbuff", "concurrency": 4, "buffer": 2}
    scenario = tiny(rounds=6, clients=traced(10, 11, 13, 17), protocol=protocol, server={"lr": 0.7})
    outcome = simulate(scenario)
    assert outcome.updates.staleness.max() >= 2
    for round_, rows in outcome.updates.groupby("round"):
        damping = (1 + rows.staleness.to_numpy()) ** -0.5
        expected = outcome.versions[round_ - 1] + 0.7 * damping @ outcome.uploads(round_) / 2
        np.testing.assert_allclose(outcome.versions[round_], expected, atol=1e-6)


def test_fedasync_mixes_models():
    outcome = simulate(tiny(rounds=10, protocol={"kind": "fedasync", "concurrency": 4}))
    assert outcome.updates.staleness.max() >= 2
    for row in outcome.updates.itertuples():
        share = 0.9 / np.sqrt(1 + row.staleness)
        theirs = outcome.versions[row.dispatched_round - 1] + outcome.uploads(row.round)[0]
        expected = (1 - share) * outcome.versions[row.round - 1] + share * theirs
        np.testing.assert_allclose(outcome.versions[row.round], expected, atol=1e-6)


def test_the_hinge():
    hinge = FedAsync(alpha=1.0, staleness="hinge")
    assert [hinge.damping(rounds) for rounds in (0, 4, 5, 6)] == [1, 1, 1 / 11, 1 / 21]


def test_a_stale_delta_is_against_the_version_it_started_from():
    protocol = {"kind": "fedbuff", "concurrency": 2, "buffer": 1}
    stale = simulate(tiny(rounds=4, clients=traced(10, 35), protocol=protocol))
    fresh = simulate(tiny(rounds=1, clients=traced(10, 35), protocol="sync"))
    assert stale.updates.staleness.tolist() == [0, 0, 0, 3]
    assert stale.uploads(4)[0].tobytes() == fresh.uploads(1)[1].tobytes()


def test_a_deadline_closes_the_round_without_the_late():
    outcome = simulate(tiny(clients=traced(10, 20, 90), protocol={"deadline": 25}))
    assert set(outcome.updates.client) == {0, 1}
    assert outcome.rounds.late.tolist() == [1] * 4
    assert outcome.rounds.virtual_time.tolist() == [25, 50, 75, 100]


def test_a_deadline_that_nobody_can_meet_is_refused():
    with pytest.raises(fedray.InputError, match="only 0 client"):
        set_up(tiny(clients=traced(10, 20), protocol={"deadline": 1}))


def test_jobs_are_dropped_at_the_stated_rate_and_leave_no_state():
    scenario = tiny(rounds=40, clients={"count": 100, "drop_rate": 0.3}, protocol="fedbuff")
    outcome = simulate(scenario, "train={optimizer: adam, keep_optimizer: true}")
    dropped = outcome.rounds.dropped.sum()
    assert dropped / (dropped + 400) == pytest.approx(0.3, abs=0.06)
    steps = {
        client: state["optimizer"]["steps"]
        for client, state in outcome.simulation.scheduler.states.items()
    }
    assert steps == outcome.updates.client.value_counts().to_dict()


def test_a_client_has_one_job_in_flight_and_time_never_runs_back():
    updates = simulate(tiny(rounds=20, protocol={"kind": "fedbuff", "concurrency": 11})).updates
    assert updates.arrived_at.is_monotonic_increasing
    for _, jobs in updates.groupby("client"):
        assert (jobs.dispatched_at.to_numpy()[1:] >= jobs.arrived_at.to_numpy()[:-1]).all()


@pytest.mark.parametrize(
    ("latency", "median", "beyond_twice"),
    [
        ({"kind": "lognormal", "median": 30, "sigma": 1.0}, 30, 0.244),
        ({"kind": "pareto", "minimum": 10, "alpha": 2}, 10 * 2**0.5, 0.125),
        ({"kind": "constant", "seconds": 7}, 7, 0),
    ],
)
def test_latencies_follow_their_distribution(latency, median, beyond_twice):
    drawn = set_up(tiny(clients={"count": 1400, "latency": latency})).population.latency
    assert np.median(drawn) == pytest.approx(median, rel=0.1)
    assert np.mean(drawn > 2 * median) == pytest.approx(beyond_twice, abs=0.035)


def test_groups_have_their_own_latency_and_training():
    slow = {"clients": {"ids": [2]}, "train": {"lr": 0}}
    slow["latency"] = {"kind": "constant", "seconds": 99}
    outcome = simulate(tiny(clients=traced(1, 2, 3, groups=[slow]), protocol="sync"))
    assert outcome.rounds.virtual_time[0] == 99
    assert ((outcome.updates.norm == 0) == (outcome.updates.client == 2)).all()


def test_schedules_are_matched_at_dispatch_and_the_first_match_wins():
    schedule = [
        {"rounds": "4-8", "every": 2, "attack": "sign_flip"},
        {"rounds": "7-", "attack": ["label_flip", "gaussian"]},
    ]
    groups = [{"clients": {"ids": [0, 1, 2, 3]}, "schedule": schedule}]
    updates = simulate(tiny(rounds=14, protocol="fedbuff", attackers=groups)).updates.fillna("")
    for row in updates.itertuples():
        late = "label_flip+gaussian" if row.dispatched_round >= 7 else ""
        planned = "sign_flip" if row.dispatched_round in (4, 6, 8) else late
        assert row.attack == (planned if row.client < 4 else "")
    assert updates.attack.nunique() == 3


def test_sign_flip_sends_the_scaled_negative():
    flip = attackers({"kind": "sign_flip", "scale": 3}, {"ids": [0]})
    outcome = simulate(tiny(rounds=1, clients=traced(1, 2), protocol="sync", attackers=flip))
    bad, good = outcome.uploads(1)
    np.testing.assert_allclose(
        outcome.versions[1] - outcome.versions[0], (good - 3 * bad) / 2, atol=1e-6
    )


def test_gaussian_norms():
    def norms(attack):
        return simulate(tiny(rounds=1, attackers=attackers(attack, {"count": 12}))).updates.norm

    np.testing.assert_allclose(norms({"kind": "gaussian", "sigma": 2}), 2 * 910**0.5, rtol=0.08)
    matched = norms({"kind": "gaussian", "match_norm": True})
    np.testing.assert_allclose(matched, simulate(tiny(rounds=1)).updates.norm, rtol=1e-5)


@pytest.mark.parametrize("path", ["stacked", "one_by_one"])
def test_label_flip_teaches_the_mirrored_class(path):
    flip = attackers("label_flip", {"fraction": 1})
    outcome = simulate(
        tiny(rounds=12, train={"lr": 0.4, "epochs": 3, "path": path}, attackers=flip)
    )
    task = outcome.simulation.setup.task
    predicted = task.predict(outcome.simulation.exchange.current_model(), task.splits["test"])
    assert np.mean(predicted.argmax(dim=1).numpy() == 9 - task.splits["test"].labels) > 0.8
