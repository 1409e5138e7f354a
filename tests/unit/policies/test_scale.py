"""No default depends on the size of the updates, unless the method is defined by a size."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from support import built_in, double
from support.methods import quick, server_for

import fedray
from fedray.core.updates import Updates
from fedray.policies.attacks.base import ATTACKS, InformedAttack, UploadView
from fedray.policies.defenses.base import DEFENSES
from fedray.policies.defenses.chain import ChainInputs, apply_chain

SCALES = (0.01, 1, 100, 1e-7)
ABSOLUTE_DEFENSES = {
    "clip": "`bound` is a norm",
    "adaptive_clip": "`initial` is a norm",
    "noise": "`std` is a deviation",
    "softmax": "logits have a unit",
    "cronus": "logits have a unit",
}
ABSOLUTE_ATTACKS = {
    "gaussian": "`sigma` is a deviation",
    "gma": "`mu` is a deviation",
    "tailored_logits": "logits have a unit",
    "projected": "`bound` is a norm, and applies in training",
}


def cloud(seed, count=11):
    rng = np.random.default_rng(seed)
    rows = 0.3 + rng.standard_normal((count, 24)) * rng.uniform(0.5, 1.5, (count, 1))
    rows[0] *= -8 if seed % 3 == 0 else 1
    return double(rows)


def aggregates(stage, scale, count=11, rounds=3):
    """Of several rounds, so that a stage's state counts too."""
    chain, found, state = [DEFENSES.parse(quick(stage))], [], {}
    reports = ({"losses": [3.0, 2.0, 1.5, 1.2, 1.1], "trained_adversarially": False},) * count
    for round_ in range(1, rounds + 1):
        fresh, (model, own) = Updates.fresh(scale * cloud(round_, count)), scale * cloud(100, 2)
        updates = replace(fresh, reports=reports, versions=fresh.versions + round_ - 1)
        finite = torch.ones(count, dtype=torch.bool)
        server, tools = server_for(stage, round_, model, own)
        inputs = ChainInputs(server, finite, attacked=fresh.clients == 0, tools=tools)
        result, state = apply_chain(chain, updates, inputs, state)
        found.append(result.aggregate / scale)
    return torch.stack(found)


def upload(attack, scale, omniscient):
    attack, seen = ATTACKS.parse(attack), scale * cloud(1)
    view = UploadView(
        np.random.default_rng(0), 14, 3, 0.1, omniscient, senders=range(11), classes=2
    )
    view = replace(view, _query=lambda rows, *_: fedray.defend(rows, ["multi_krum"]))
    # Some attacks work from the change between two downloads.
    attack.rewrite(seen[1], replace(view, _download=seen[2]))
    view = replace(view, round=2, _download=seen[3], _update=9 * seen[4])
    informed = isinstance(attack, InformedAttack)
    return (attack.forge(seen, view) if informed else attack.rewrite(seen[1], view)) / scale


def all_alike(results):
    return all(torch.allclose(one, results[0], rtol=1e-5, atol=1e-9) for one in results)


@pytest.mark.parametrize("kind", built_in(DEFENSES))
def test_a_default_defense_scales_with_the_updates(kind):
    alike = all_alike([aggregates(kind, scale) for scale in SCALES])
    assert alike == (kind not in ABSOLUTE_DEFENSES)


def test_centered_clipping_scales_with_updates_that_come_alone():
    results = [aggregates("centered_clipping", scale, count=1, rounds=40) for scale in SCALES]
    assert all_alike(results) and results[0][-1].any()


@pytest.mark.parametrize("omniscient", [False, True])
@pytest.mark.parametrize(
    "attack",
    [
        *(kind for kind in built_in(ATTACKS) if kind != "projected"),
        {"kind": "fang", "against": "krum"},
    ],
    ids=str,
)
def test_a_default_attack_scales_with_the_updates(attack, omniscient):
    alike = all_alike([upload(attack, scale, omniscient) for scale in SCALES])
    assert alike == (str(attack) not in ABSOLUTE_ATTACKS)
