"""The privacy accountant, and the rounds that it accounts for."""

import numpy as np
import pytest
from scipy import stats
from support import attackers, in_process, set_up, simulate, tiny

import fedray
from fedray.evaluation.privacy import account
from fedray.extend import Attack

CLIP = {"kind": "clip", "bound": 2}
NOISE = {"kind": "noise", "sigma": 1, "to": "sum"}


class OwnRewrite(Attack):
    kind: str = "test_own_rewrite"

    def rewrite(self, update, view):
        return update


def private(per_round=3, **changes):
    protocol = {"kind": "sync", "per_round": per_round, "sampling": "poisson"}
    return tiny(protocol=protocol, defense=[CLIP, NOISE]) | changes


def test_epsilon_is_the_published_check_value():
    setup = set_up(private(1, clients={"count": 800}))
    assert account(setup, 1000).epsilon == pytest.approx(0.696, abs=0.001)


def test_the_three_ways_to_write_one_noise_agree():
    ways = [
        NOISE,
        {"kind": "noise", "std": 2, "to": "sum"},
        NOISE | {"sigma": 0.25, "to": "aggregate"},
    ]
    outcomes = [simulate(private(4, defense=[CLIP, noise])) for noise in ways]
    assert len({(outcome.bits, outcome.final["epsilon"]) for outcome in outcomes}) == 1
    assert outcomes[0].rounds.epsilon.is_monotonic_increasing


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"protocol": "sync"}, "sampling: poisson"),
        ({"protocol": "fedbuff"}, "speed"),
        ({"defense": [{"kind": "multi_krum", "f": 0}, CLIP, NOISE]}, "multi_krum"),
        ({"defense": ["flame"]}, "flame"),
        ({"defense": [CLIP, NOISE | {"to": "update"}]}, "to: sum"),
        ({"defense": [CLIP, NOISE | {"rounds": "2-"}]}, "every round"),
        ({"defense": [CLIP, NOISE | {"rounds": "1-2"}]}, "every round"),
        ({"defense": [CLIP, NOISE | {"sigma": 0}]}, "is 0"),
        ({"defense": [{"kind": "noise", "std": 1, "to": "sum"}]}, "one clip"),
        ({"server": {"weights": "examples"}}, "example counts"),
        ({"warm_start": {"rounds": 1}}, "another run"),
        ({"model": {"norm": "batch"}}, "BatchNorm"),
        ({"attackers": attackers("ipm", group={"knowledge": "omniscient"})}, "omniscient"),
        ({"attackers": attackers("ipm")}, "colluders"),
        ({"attackers": attackers("label_flip", per_round=2)}, "not sampled"),
        ({"attackers": attackers("label_flip", group={"holds_share": False})}, "without a share"),
        ({"train": {"algorithm": "scaffold"}}, "control variates"),
        ({"train": {"algorithm": "fednova"}}, "scaled"),
        ({"train": {"algorithm": "ditto"}}, "own models"),
        ({"attackers": attackers("test_own_rewrite")}, "view.state"),
    ],
)
def test_there_is_no_number_where_its_conditions_fail(changes, reason):
    outcome = simulate(private(**changes))
    privacy = account(outcome.simulation.setup, 4)
    assert privacy.epsilon is None and reason in privacy.reason and "epsilon" not in outcome.final


def test_poisson_rounds_are_binomial_and_even_empty_ones_get_the_same_noise():
    outcome = simulate(private(2, rounds=400, train={"lr": 0}, evaluate={"every": 400}))
    counts = np.bincount(outcome.rounds.updates.clip(upper=5))
    expected = 400 * np.append(stats.binom.pmf(range(5), 12, 1 / 6), stats.binom.sf(4, 12, 1 / 6))
    assert stats.chisquare(counts, expected).pvalue > 0.01
    steps = np.diff(np.stack(outcome.versions), axis=0).std(axis=1)
    np.testing.assert_allclose(steps, 1 * 2 / 2, rtol=0.1)


def test_the_mean_divides_by_the_expected_count():
    outcome = simulate(private(defense=[]))
    assert set(outcome.rounds.updates) != {3}
    for round_ in range(1, 5):
        step = outcome.versions[round_] - outcome.versions[round_ - 1]
        np.testing.assert_allclose(step, np.sum(outcome.uploads(round_), axis=0) / 3, atol=1e-6)


def test_forced_attackers_come_on_top_of_the_sample():
    forced = attackers("sign_flip", per_round=1)
    outcome = simulate(private(rounds=30, attackers=forced, defense=[]))
    assert (outcome.rounds.attacked == 1).all() and outcome.rounds.updates.nunique() > 2


def test_check_and_the_summary_say_the_same():
    run = in_process.run(private())
    assert run.summary["privacy"] == {
        "epsilon": run.final["epsilon"],
        "delta": 1e-5,
        "reason": None,
    }
    assert f"epsilon {run.final['epsilon']:.3f} at delta 1e-05" in fedray.check(private())
    assert "no epsilon: " in fedray.check(private(protocol="sync"))
