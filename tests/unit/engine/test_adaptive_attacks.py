"""What an attack on uploads is told, and its queries to a copy of the defense."""

import numpy as np
import pandas as pd
import pytest
import torch
from support import attackers, simulate, tiny

import fedray
from fedray.extend import Attack, InformedAttack, Stage

FEDBUFF = {"kind": "fedbuff", "concurrency": 8, "buffer": 5}
SEEN = []


class Watching(Attack):
    kind: str = "test_watching"

    def rewrite(self, update, view):
        view.state["uploads"] = view.state.get("uploads", 0) + 1
        SEEN.append((view, view.state["uploads"], dict(view.outcomes), view.model.clone()))
        view.model.zero_()
        return update * (100 if view.round % 2 else 1)


class Querying(Attack):
    """It asks, spoils all that it gets, and sends what it would have sent anyway."""

    kind: str = "test_querying"
    asks: bool = True

    def rewrite(self, update, view):
        if self.asks:
            answer = view.defend(torch.stack([update * (i + 1) for i in range(5)]), attackers=2)
            SEEN.append((view, answer.aggregate.clone(), answer))
            answer.aggregate.zero_()
        return -update


class Predicting(Attack):
    kind: str = "test_predicting"

    def rewrite(self, update, view):
        forged = update * view.rng.choice([1, 100])
        SEEN.append(view.defend(forged[None]))
        return forged


class Careless(Stage):
    """It changes its state in place, which only a deep copy withstands."""

    kind: str = "test_careless"

    def keep(self, updates, context):
        counts = context.state.setdefault("counts", torch.zeros(100))
        counts[updates.clients] += 1
        context.log(count=counts[updates.clients], draw=context.rng.random())
        context.tell(0, {"asked": True})
        return updates.rows.norm(dim=1) < 1 + counts.sum() / 1000


@pytest.fixture(autouse=True)
def _nothing_seen():
    SEEN.clear()


def knowing(attack, clients=None):
    return attackers(attack, clients, group={"knows_defense": True})


def test_the_view_agrees_with_the_log():
    scenario = tiny(rounds=12, protocol=FEDBUFF, attackers=attackers("test_watching"))
    outcome = simulate(scenario | {"defense": ["test_careless"]})
    attacked = outcome.updates.dropna(subset="attack")
    assert len(attacked) == len(SEEN) and {*attacked.accepted} == {True, False}
    assert attacked.staleness.max() > 0
    for count, (row, seen) in enumerate(zip(attacked.itertuples(), SEEN, strict=True), 1):
        view, uploads, outcomes, model = seen
        assert (view.round, view.client, view.staleness) == (row.round, row.client, row.staleness)
        earlier = attacked[attacked["round"] < row.round]
        assert view.accepted == (earlier.accepted.iloc[-1] if len(earlier) else None)
        assert outcomes == dict(zip(earlier.client, earlier.accepted, strict=True))
        assert uploads == count
        np.testing.assert_array_equal(model, outcome.versions[row.dispatched_round - 1])
        assert model.any()


@pytest.mark.parametrize("protocol", [FEDBUFF, {"per_round": 7}, "basgd"], ids=str)
@pytest.mark.parametrize(
    "defense",
    [["test_careless", "clip", "noise"], ["aflguard", "centered_clipping"], ["oracle", "fltrust"]],
    ids=str,
)
def test_queries_change_nothing_in_the_server(defense, protocol):
    scenario = tiny(
        rounds=6, protocol=protocol, defense=defense, attackers=knowing("test_querying")
    )
    scenario["data"] = {"kind": "digits", "trusted_fraction": 0.05}
    silent = simulate(scenario, "attackers.0.schedule.0.attack.asks=false")
    assert not SEEN
    asking = simulate(scenario)
    assert SEEN and asking.bits == silent.bits
    pd.testing.assert_frame_equal(asking.updates, silent.updates)
    pd.testing.assert_frame_equal(asking.rounds, silent.rounds)
    assert asking.simulation.scheduler.feedback == silent.simulation.scheduler.feedback


def test_a_query_has_the_servers_state_and_not_its_random_stream():
    scenario = tiny(rounds=40, protocol="fedasync", defense=["test_careless"])
    outcome = simulate(scenario | {"attackers": knowing("test_predicting")})
    attacked = outcome.updates.dropna(subset="attack")
    assert [bool(one.accepted) for one in SEEN] == attacked.accepted.tolist()
    counts = [logged["test_careless.count"] for logged in attacked.logged]
    assert [float(one.logged["test_careless.count"]) for one in SEEN] == counts
    assert max(counts) > 2 and attacked.accepted.nunique() == 2
    draws = {one.logged["test_careless.draw"] for one in SEEN}
    assert len(draws) == len(SEEN) and not draws & {*outcome.rounds["test_careless.draw"]}


def test_a_stage_that_begins_later_is_not_in_the_copy():
    defense = [{"kind": "krum", "rounds": "3-"}]
    simulate(tiny(defense=defense, attackers=knowing("test_querying", {"count": 9})))
    kept = {(view.round >= 3, int(answer.accepted.sum())) for view, _, answer in SEEN}
    assert kept == {(False, 5), (True, 1)}


def test_without_knows_defense_an_attack_cannot_ask():
    scenario = tiny(defense=["median"], attackers=attackers("test_querying"))
    with pytest.raises(fedray.RunError, match="lacks `knows_defense`"):
        simulate(scenario)
    simulate(scenario | {"attackers": attackers("test_watching")})
    assert SEEN[0][0]._query is None
    assert "its own update, and not the defense" in fedray.check(scenario)
    assert "and a copy of the defense" in fedray.check(tiny(attackers=knowing("test_querying")))


class Spoiling(InformedAttack):
    kind: str = "test_spoiling"

    def forge(self, seen, view):
        return seen.neg_()[0]


def test_an_attack_that_changes_what_it_sees_changes_it_for_nobody_else():
    outcome = simulate(tiny(rounds=1, attackers=attackers("test_spoiling", {"count": 12})))
    np.testing.assert_allclose(
        outcome.versions[0] - outcome.versions[1], outcome.uploads(1)[0], atol=1e-7
    )
