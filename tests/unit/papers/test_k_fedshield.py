"""Reports, feedback and client-held tensors, and the methods built from them."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from support import attackers, simulate, tiny

from fedray.core.layout import Layout
from fedray.core.updates import Updates
from fedray.papers.k_fedshield.detector import Detector, deviations
from fedray.papers.k_fedshield.model import (
    Encoder,
    EncoderBlock,
    from_kspace,
    independence_loss,
    to_kspace,
)
from fedray.policies.defenses.base import DEFENSES, ServerView
from fedray.policies.defenses.chain import ChainInputs, apply_chain

LEVEL = {"kind": "k_fedshield", "threshold": 3}
LITERAL = LEVEL | {"features": ["first", "second"], "aggregation": "adaptive"}
CALM = [np.array([0.5, 0.4, 0.3, 0.2]) + 0.01 * np.array([0, k, 0, k]) for k in range(4)]
WILD = np.array([0.5, 0.9, 0.1, 0.9])


def apply(chain, rows, reports, state=None):
    updates = replace(Updates.fresh(torch.tensor(rows)), reports=tuple(reports))
    server = ServerView(0, 1, Layout({"w": (len(rows[0]),)}))
    inputs = ChainInputs(server, torch.ones(len(rows), dtype=torch.bool))
    return apply_chain(chain, updates, inputs, state or {})


def test_kspace_is_numpys_transform_and_comes_back():
    images = torch.rand(2, 1, 6, 6, generator=torch.Generator().manual_seed(0))
    expected = np.fft.fftshift(np.fft.fft2(images.numpy(), norm="ortho"), axes=(2, 3))
    np.testing.assert_allclose(
        to_kspace(images), np.hstack([expected.real, expected.imag]), atol=1e-6
    )
    torch.testing.assert_close(from_kspace(to_kspace(images))[:, :1], images)


def test_a_new_encoder_block_gives_multiples_of_the_picture_and_no_mirrored_ghost():
    image = torch.rand(1, 1, 6, 6, generator=torch.Generator().manual_seed(0))
    channels = from_kspace(EncoderBlock(2, 8, parts=2)(to_kspace(image))).detach()[0].flatten(1)
    assert channels.norm() > image.norm()
    assert torch.linalg.matrix_rank(torch.cat([channels, image.view(1, -1)]), atol=1e-4) == 1


@pytest.mark.parametrize("side", [6, 8])
def test_the_low_pass_keeps_slow_waves_and_drops_fast_ones(side):
    turn = 2 * torch.pi * torch.arange(side) / side
    slow, fast = (1 + turn.cos()).expand(1, 1, side, side), (3 * turn).cos()[:, None]
    torch.testing.assert_close(Encoder(1, [2, 4], kspace=True).low_pass(slow + fast), slow)


def test_by_default_high_losses_are_left_out_of_a_plain_mean():
    reports = [{"losses": np.full(4, level)} for level in (0.2, 0.22, 0.24, 0.26, 0.5)]
    result, _ = apply([DEFENSES.parse("k_fedshield")], [[1.0], [2.0], [3.0], [4.0], [9.0]], reports)
    assert result.aggregate.item() == 2.5 and result.feedback == {4: {"purify": True}}


def test_the_independence_loss_is_the_mean_squared_correlation():
    first, second = torch.randn(2, 5, 3, 4, 4, generator=torch.Generator().manual_seed(0))
    samples = [part.transpose(0, 1).reshape(3, -1) for part in (first, second + first)]
    expected = (np.corrcoef(*samples)[:3, 3:] ** 2).mean()
    assert independence_loss(first, second + first).item() == pytest.approx(expected, rel=1e-5)


def test_the_flagged_are_left_out_told_and_readmitted_by_hand():
    chain = [DEFENSES.parse(LITERAL | {"alpha": 0.1})]
    rows = [[1.0], [1.0], [1.0], [-1.0], [50.0]]
    first, state = apply(chain, rows, [{"losses": curve} for curve in (*CALM, WILD)])
    assert first.rejected_by == [None] * 4 + ["k_fedshield"]
    assert first.feedback == {4: {"purify": True}}
    assert first.aggregate.item() == pytest.approx(0.1 * 2 / 4**0.5)
    calm = [{"losses": curve} for curve in (*CALM, CALM[1])]
    second, state = apply(chain, [[1.0]] * 5, calm, state)
    assert second.accepted.all() and second.aggregate.item() == pytest.approx(0.1 * 5 / 9**0.5)
    broken, _ = apply(chain, rows, [{"losses": curve} for curve in (*CALM, WILD * np.nan)], state)
    assert broken.rejected_by[4] == "k_fedshield"


def test_each_feature_sees_its_own_kind_of_oddness():
    high, flat, jagged = CALM[1] + 1, np.full(4, 0.35), np.array([0.5, 0.1, 0.6, 0.21])
    curves = [*CALM, *CALM, high, flat, jagged]
    for place, feature in enumerate(("level", "first", "second"), start=8):
        assert np.flatnonzero(deviations(curves, [feature]) > 3).tolist() == [place]


def test_a_trained_detector_tells_fresh_curves_apart():
    def curves(rng, count):
        attacked = np.arange(count) % 4 == 0
        lengths = rng.integers(12, 40, count)
        return [
            rng.normal(0.5, 0.1 if bad else 0.01, n)
            for bad, n in zip(attacked, lengths, strict=True)
        ], attacked

    Path("d").write_bytes(Detector.fit(*curves(np.random.default_rng(0), 400), []).to_bytes())
    fresh, attacked = curves(np.random.default_rng(1), 100)
    assert (
        (Detector.read(Path("d")).logits(fresh, ["second", "first"]) > 0) == attacked
    ).mean() > 0.9


@pytest.mark.parametrize("path", ["stacked", "one_by_one"])
def test_curves_have_a_loss_for_each_step(path):
    train = {"report_losses": True, "path": path, "epochs": 3, "max_steps": 6}
    updates = simulate(tiny(train=train)).updates
    assert set(updates.loss_curve.map(len)) == {6}
    np.testing.assert_allclose(updates.loss_curve.map(np.mean), updates.loss, rtol=1e-6)


def test_forged_losses_are_the_honest_ones_and_blind_the_detector():
    def detection(attack):
        groups = attackers(attack, {"count": 2}, rounds="8-")
        run = tiny(rounds=10, protocol={"per_round": 12}, train={"lr": 0.3}, defense=[LEVEL])
        outcome = simulate(run | {"attackers": groups})
        return outcome.simulation.detection.rates()["recall"], outcome.updates.query("round == 8")

    (recall, _), (fooled, forged) = (
        detection("label_flip"),
        detection(["label_flip", "forged_losses"]),
    )
    assert recall == 1 and fooled < 0.2
    assert (
        forged.loss_curve.tolist()
        == detection("rush")[1].set_index("client").loss_curve[forged.client].tolist()
    )


def test_fedrbn_lends_the_statistics_of_the_nearest():
    def report(clean, adversarial, trained):
        return {
            "trained_adversarially": trained,
            "statistic_sizes": [2],
            "clean_statistics": np.float32(clean),
            "adversarial_statistics": np.float32(adversarial),
        }

    reports = [report([1, 0], [5, 5], True), report([0, 1], [7, 9], True)]
    reports += [report([0, 3], [0, 0], False), report([1, 1], [0, 0], False)]
    feedback = apply([DEFENSES.parse("fedrbn")], [[0.0]] * 4, reports)[0].feedback
    assert set(feedback[0]) == set(feedback[1]) == {"train_against"}
    np.testing.assert_allclose(
        [feedback[c]["borrowed_statistics"] for c in (2, 3)], [[7, 9], [6, 7]]
    )


def test_the_vae_stand_in_drops_updates_unlike_the_servers():
    run = tiny(data={"kind": "digits", "trusted_fraction": 0.05}, defense=["vae_filter"])
    outcome = simulate(run | {"attackers": attackers({"kind": "sign_flip", "scale": 3})})
    assert outcome.simulation.detection.rates()["recall"] == 1
