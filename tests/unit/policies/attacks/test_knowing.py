"""Attacks that query a copy of the defense, on hand-worked rounds."""

import numpy as np
import pytest
import torch
from support import attackers, simulate, tiny

import fedray
from fedray.policies.attacks.base import ATTACKS, UploadView
from fedray.policies.defenses.chain import Defended

KNOWING = {"knows_defense": True, "knowledge": "omniscient"}


def forged(attack, seen, query, **fields):
    rng, count = np.random.default_rng(0), len(seen) + 1
    view = UploadView(rng, count, 1, 1 / count, _query=lambda rows, *_: query(rows), **fields)
    return ATTACKS.parse(attack).forge(seen, view)


def within(radius):
    def query(rows):
        accepted = (rows - rows[:-1].mean(dim=0)).norm(dim=1) <= radius
        return Defended(rows[accepted].mean(dim=0), accepted, [], {}, None, {})

    return query


@pytest.mark.parametrize(
    ("radius", "most", "length"), [(3, 1, 3), (20, 1, 8), (20, 4, 20), (0, 1, 0)]
)
def test_blend_goes_to_the_edge_of_the_filter(radius, most, length):
    seen, own = torch.tensor([[0.0, 0], [2, 0]]), torch.tensor([1.0, 8])
    sent = forged({"kind": "blend", "most": most}, seen, within(radius), _update=own)
    assert sent.tolist() == [1, length]


def test_blend_gets_a_backdoor_past_multi_krum():
    def rejected(*attack):
        scenario = tiny(rounds=6, backdoor="patch", defense=[{"kind": "multi_krum", "f": 1}])
        group = KNOWING | {"train": {"epochs": 5}}
        groups = attackers(["backdoor", *attack], {"count": 1}, group, per_round=1)
        return simulate(scenario | {"attackers": groups}).simulation.detection.rates()["recall"]

    assert (rejected(), rejected("blend")) == (1, 0)


def on_logits(chain):
    def query(rows):
        result = fedray.defend(rows.view(len(rows), -1, 2), chain)
        return Defended(result.aggregate.flatten(), result.accepted, [], {}, None, {})

    return query


HONEST = torch.tensor([[[1.0, 0], [0, 0.1]], [[2, 0], [0, 0.2]], [[3, 0], [0, 0.6]]]).flatten(1)


def test_tailored_logits_moves_each_median_to_the_two_least_sure_clients():
    query = on_logits(["median"])
    sent = forged("tailored_logits", HONEST, query, classes=2)
    aggregate = query(torch.cat([HONEST, sent[None]])).aggregate
    assert aggregate.tolist() == pytest.approx([1.5, 0, 0, 0.15])
    sent = forged({"kind": "tailored_logits", "target": 1}, HONEST, query, classes=2)
    aggregate = query(torch.cat([HONEST, sent[None]])).aggregate
    assert aggregate.tolist() == pytest.approx([1.5, 0, 0, 0.4])


def test_tailored_logits_stays_inside_cronus_where_sma_is_dropped():
    query = on_logits(["cronus"])

    def margins(row):
        logits = query(torch.cat([HONEST, row[None]])).aggregate.view(2, 2)
        return (logits[:, 0] - logits[:, 1]).abs()

    tailored = forged("tailored_logits", HONEST, query, classes=2)
    assert (margins(tailored) < margins(-99 * HONEST.mean(dim=0)) - 0.1).all()


def test_tailored_logits_passes_a_filter_of_whole_uploads_under_fedbuff():
    scenario = tiny(exchange="logits", protocol={"kind": "fedbuff", "buffer": 6})
    scenario |= {"defense": [{"kind": "multi_krum", "f": 1}]}
    recalls = [
        simulate(
            scenario | {"attackers": attackers(attack, {"count": 1}, KNOWING)}
        ).simulation.detection.rates()["recall"]
        for attack in ("sma", "tailored_logits")
    ]
    assert recalls[0] > 0.9 and recalls[1] < 0.5
