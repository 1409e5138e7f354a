"""When attackers act, and what they see."""

import numpy as np
import pandas as pd
import pytest
from support import attackers, set_up, simulate, tiny

import fedray
from fedray.policies.attacks.base import InformedAttack

FIRST_THREE = {"ids": [0, 1, 2]}
EVERYONE = {"kind": "sync", "per_round": 12}
BUFFERED = {"kind": "fedbuff", "concurrency": 12, "buffer": 6}


def attacked(outcome):
    return outcome.updates[outcome.updates.attack.notna()]


def test_a_window_in_virtual_time():
    groups = attackers("gaussian", FIRST_THREE, time="100-200")
    updates = simulate(tiny(rounds=25, protocol=BUFFERED, attackers=groups)).updates
    inside = updates.dispatched_at.between(100, 200) & (updates.client < 3)
    assert inside.any() and (inside == updates.attack.notna()).all()


def test_a_failed_draw_falls_through_to_the_next_entry():
    schedule = [{"probability": 0.3, "attack": "free_rider"}, {"attack": "sign_flip"}]
    groups = [{"clients": {"count": 12}, "schedule": schedule}]
    counts = simulate(tiny(rounds=40, protocol=EVERYONE, attackers=groups)).updates.attack
    assert counts.notna().all() and (counts == "free_rider").mean() == pytest.approx(0.3, abs=0.06)


def test_a_ramp_is_linear():
    groups = attackers("gaussian", FIRST_THREE, rounds="2-", ramp={"sigma": [1, 5]})
    outcome = simulate(tiny(rounds=6, protocol=EVERYONE, attackers=groups, defense=["clip"]))
    sigmas = attacked(outcome).groupby("round").norm.mean() / 910**0.5
    np.testing.assert_allclose(sigmas, [1, 2, 3, 4, 5], rtol=0.05)


@pytest.mark.parametrize("protocol", ["sync", "fedbuff"])
def test_forced_attackers_are_exactly_so_many(protocol):
    groups = attackers("sign_flip", {"count": 40}, rounds="3-9", every=2, per_round=2)
    outcome = simulate(tiny(rounds=60, clients={"count": 100}, protocol=protocol, attackers=groups))
    assert attacked(outcome).dispatched_round.value_counts().to_dict() == dict.fromkeys(
        [3, 5, 7, 9], 2
    )


def test_sybils_are_absent_until_they_join():
    groups = attackers("label_flip", FIRST_THREE, {"joins": 6})
    updates = simulate(tiny(rounds=10, attackers=groups)).updates
    assert 6 <= updates.dispatched_round[updates.client < 3].min() <= 8


def test_conditions_fire_once():
    conditions = {"start_when": {"above": 0.7}, "stop_when": {"below": 0.5}}
    groups = attackers({"kind": "sign_flip", "scale": 8}, FIRST_THREE, **conditions)
    outcome = simulate(tiny(rounds=30, train={"lr": 0.5}, protocol=EVERYONE, attackers=groups))
    accuracy = outcome.rounds.set_index("round").accuracy
    start = accuracy[accuracy > 0.7].index[0] + 1
    stop = accuracy[(accuracy < 0.5) & (accuracy.index >= start)].index[0]
    assert set(attacked(outcome)["round"]) == set(range(start, stop + 1))
    assert accuracy.iloc[-1] > 0.7


def test_lying_low_after_a_rejection():
    groups = attackers("gaussian", FIRST_THREE, lie_low=2)
    outcome = simulate(tiny(rounds=8, protocol=EVERYONE, attackers=groups, defense=["krum"]))
    assert set(attacked(outcome)["round"]) == {1, 4, 7}


def test_timing_attacks_move_the_arrivals():
    def timed(attack):
        clients = {"count": 12, "latency": {"kind": "constant", "seconds": 10, "jitter": 0.2}}
        groups = attackers(attack, FIRST_THREE)
        return simulate(
            tiny(rounds=30, clients=clients, protocol=BUFFERED, attackers=groups)
        ).updates

    # Three clients at ten times the speed of nine others send 30 of 39 updates.
    assert timed("rush").attack.notna().mean() == pytest.approx(30 / 39, abs=0.04)
    held = timed({"kind": "hold", "seconds": 40}).groupby(pd.Grouper(key="attack", dropna=False))
    assert held.staleness.mean()["hold"] > 3 * held.staleness.mean().min()
    volleys = timed({"kind": "volley", "period": 30}).dropna(subset="attack").arrived_at
    assert set(volleys % 30) == {0} and set(volleys.value_counts()) == {3}


class Spy(InformedAttack):
    kind: str = "test_spy"

    def forge(self, seen, view):
        SEEN.append({row.numpy().tobytes() for row in seen})
        return seen.mean(dim=0)


SEEN = []


@pytest.mark.parametrize("knowledge", ["colluding", "omniscient"])
@pytest.mark.parametrize("protocol", [EVERYONE, BUFFERED])
def test_attackers_see_what_they_may_and_nothing_from_the_future(protocol, knowledge):
    SEEN.clear()
    groups = attackers("test_spy", FIRST_THREE, {"knowledge": knowledge})
    outcome = simulate(tiny(rounds=8, protocol=protocol, attackers=groups))
    updates = outcome.updates.assign(
        content=[row.tobytes() for round_ in range(1, 9) for row in outcome.uploads(round_)]
    )
    visible = updates[(updates.client < 3) == (knowledge == "colluding")]
    for row, seen in zip(attacked(outcome).itertuples(), SEEN, strict=True):
        if protocol is EVERYONE:
            assert seen == set(visible.content[visible["round"] == row.round])
        else:
            assert seen == set(visible.content[visible.index <= row.Index][-10:])
    assert SEEN


def test_with_too_few_to_work_from_the_update_is_honest_and_the_log_says_so():
    # Client 5, the only other colluder, never meets the deadline.
    clients = {"count": 12, "latency": {"kind": "trace", "seconds": [1] * 5 + [99] + [1] * 6}}
    clean = tiny(clients=clients, protocol=EVERYONE | {"deadline": 10})
    lonely = simulate(clean | {"attackers": attackers("min_max", {"ids": [4, 5]})})
    assert lonely.updates.fell_back.sum() == 4
    assert (lonely.updates.fell_back == (lonely.updates.client == 4)).all()
    assert lonely.updates.attack.isna().all()
    assert lonely.bits == simulate(clean).bits


def test_several_attack_schedules_survive_checkpoints_and_actors():
    omniscient, quick = {"knowledge": "omniscient"}, {"latency": {"kind": "constant", "seconds": 5}}
    groups = [
        *attackers(["alie", "rush"], FIRST_THREE, omniscient, lie_low=1, start_when={"above": 0.1}),
        *attackers(
            ["iba", {"kind": "neurotoxin", "accumulate": True}], {"ids": [3]}, quick, per_round=1
        ),
        *attackers(
            "gaussian", {"count": 2}, {"joins": 3}, probability=0.5, ramp={"sigma": [0, 0.1]}
        ),
    ]
    protocol = {"kind": "basgd", "concurrency": 8, "buffers": 5, "timeout": 20}
    scenario = tiny(rounds=10, protocol=protocol, attackers=groups, backdoor="learned")
    scenario |= {"data": {"kind": "digits", "trusted_fraction": 0.05}}
    scenario |= {"defense": [{"kind": "aflguard", "tolerance": 3, "refresh": 3}, "ios"]}
    plain, disturbed = simulate(scenario), simulate(scenario, actors=2, restart_every=1)
    assert plain.updates.attack.nunique() >= 3 and plain.bits == disturbed.bits
    pd.testing.assert_frame_equal(plain.rounds, disturbed.rounds, check_exact=True)


def test_basgd_averages_each_buffer_and_waits_for_all():
    outcome = simulate(tiny(protocol={"kind": "basgd", "buffers": 3}, defense=["median"]))
    for round_, rows in outcome.updates.groupby("round"):
        buffers, uploads = rows.client.to_numpy() % 3, np.array(outcome.uploads(round_))
        assert len(set(buffers[:-1])) == 2
        means = [uploads[buffers == buffer].mean(axis=0) for buffer in range(3)]
        change = outcome.versions[round_] - outcome.versions[round_ - 1]
        np.testing.assert_allclose(change, np.median(means, axis=0), atol=1e-6)


def test_basgd_reassigns_the_active_clients_after_its_timeout():
    clients = {"count": 4, "latency": {"kind": "trace", "seconds": [10, 900, 11, 900]}}
    protocol = {"kind": "basgd", "buffers": 2, "timeout": 25}
    assert simulate(tiny(clients=clients, protocol=protocol)).rounds.virtual_time.tolist()[:2] == [
        30,
        40,
    ]


def test_one_slot_each_counts_clients_and_a_flood_cannot_hang_it():
    def flooded(speedup):
        groups = attackers({"kind": "rush", "speedup": speedup}, {"ids": [0]})
        return simulate(
            tiny(rounds=2, protocol=BUFFERED, attackers=groups, defense=["one_per_client"])
        )

    for _, rows in flooded(20).updates.groupby("round"):
        assert len(rows) > 6 == rows.accepted.sum() == rows.client[rows.accepted].nunique()
    assert flooded(1e300).rounds.updates.tolist() == [1200, 1200]


@pytest.mark.parametrize(
    ("groups", "says"),
    [
        (attackers("alie", group={"knowledge": "own"}), "at least `colluding`"),
        (attackers("sign_flip", per_round=4), "at most 3"),
        (attackers("sign_flip", ramp={"scal": [1, 2]}), "Did you mean 'scale'"),
        (attackers("sign_flip", ramp={"scale": [-1, 2]}), "ramp.scale: should be greater"),
        (attackers("sign_flip", start_when={"above": 80}), "write 80% as 0.8"),
        (attackers("sign_flip", start_when="__import__('os')"), "should be a block"),
        (
            attackers("sign_flip", stop_when={"metric": "backdoor_accuracy", "above": 1}),
            "no `backdoor`",
        ),
        (attackers("sign_flip", {"count": 7}, {"joins": 2}), "5 clients can't fill 6"),
    ],
)
def test_schedules_that_cannot_work_are_refused(groups, says):
    with pytest.raises(fedray.InputError, match=says):
        set_up(tiny(attackers=groups))
