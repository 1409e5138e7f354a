"""Detection rates."""

from support import attackers, simulate, tiny


def test_detection_counts_agree_with_the_log():
    flip = attackers({"kind": "sign_flip", "scale": 1.2})
    outcome = simulate(tiny(rounds=10, attackers=flip, defense=[{"kind": "multi_krum", "f": 1}]))
    bad, rejected = outcome.updates.attack.notna(), ~outcome.updates.accepted
    assert outcome.simulation.detection.rates() == {
        "precision": bad[rejected].mean(),
        "recall": rejected[bad].mean(),
        "false_positive_rate": rejected[~bad].mean(),
    }


def test_updates_are_neither_accepted_nor_rejected_where_no_filter_runs():
    defense = [{"kind": "multi_krum", "rounds": "3-"}, "median"]
    updates = simulate(tiny(attackers=attackers("sign_flip"), defense=defense)).updates
    assert (updates.accepted.isna() == (updates["round"] < 3)).all()
    rates = simulate(tiny(attackers=attackers("sign_flip"))).simulation.detection.rates()
    assert set(rates.values()) == {None}
