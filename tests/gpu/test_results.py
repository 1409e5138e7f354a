"""Every exchange, trainer, defense and attack gives the CPU's results on a device."""

import numpy as np
import pandas as pd
import pytest
import support.models  # noqa: F401
import torch
from support import attackers, built_in, in_process, set_up, simulate, tiny
from support.chat import chat_scenario
from support.devices import DEVICE, on_device
from support.methods import BACKDOOR_FOR, quick
from support.phantoms import cardiac_scenario
from support.plugins import workbench
from support.runs import assert_same
from support.tiny_transformers import image_scenario, text_scenario

import fedray
from fedray.policies.attacks.base import ATTACKS
from fedray.policies.defenses.base import DEFENSES

THERE, HERE = f"resources.device={DEVICE}", "resources.device=cpu"
CNN = {"kind": "cnn", "channels": [4]}
FEDBUFF = {"kind": "fedbuff", "concurrency": 8, "buffer": 7}
RAGGED = {"count": 12, "partition": "dirichlet"}
PATCH = {"kind": "patch", "size": 2}
# A real card draws other dropout masks in a layer, and Adam magnifies its rounding.
EXACT = DEVICE == "pretend"
TOLERANCE = {"rtol": 1e-3, "atol": 1e-4} if EXACT else {"rtol": 2e-2, "atol": 2e-2}


def _widened(table):
    logged = table.get("logged", [])
    return table.drop(columns="logged", errors="ignore").join(
        pd.DataFrame([one or {} for one in logged])
    )


def assert_as_on_the_cpu(scenario, *changes):
    expected = simulate(scenario, HERE, *changes)
    with on_device():
        found = simulate(scenario, THERE, *changes)
        assert found.simulation.exchange.version.device.type == DEVICE
        restarted = simulate(scenario, THERE, *changes, actors=2, restart_every=2)
        assert restarted.bits == found.bits
        pd.testing.assert_frame_equal(restarted.rounds, found.rounds, check_exact=True)
    np.testing.assert_allclose(found.versions[-1], expected.versions[-1], **TOLERANCE)
    assert not np.array_equal(found.versions[-1], found.versions[0])
    for table in ("rounds", "updates"):
        pair = (
            _widened(getattr(one, table)).drop(columns="loss_curve", errors="ignore")
            for one in (found, expected)
        )
        pd.testing.assert_frame_equal(*pair, **TOLERANCE)
    return found


@pytest.mark.parametrize("path", ["stacked", "one_by_one"])
@pytest.mark.parametrize(
    "changes",
    [
        {"protocol": "fedasync"},
        {"protocol": {"kind": "basgd", "buffers": 3}, "server": {"optimizer": "adam"}},
        {"model": {"dropout": 0.2 * EXACT}, "train": {"momentum": 0.9, "prox_mu": 0.1}},
        {"model": {"norm": "layer"}, "train": {"optimizer": "adamw", "keep_optimizer": True}},
        {"model": CNN, "train": {"augment": ["crop", "flip"], "report_losses": True}},
        {"exchange": {"kind": "logits", "compare_alone": True, "pretrain_epochs": 1}},
    ],
    ids=range(6),
)
def test_both_trainers(changes, path):
    assert_as_on_the_cpu(tiny(rounds=3, clients=RAGGED) | changes, f"train.path={path}")


@pytest.mark.parametrize(
    "changes",
    [
        {"model": {"norm": "batch"}, "defense": ["median"], "protocol": FEDBUFF},
        {
            "model": {"kind": "resnet18", "width": 2},
            "data": {"kind": "digits", "max_train_rows": 60},
        },
        {"train": {"max_grad_norm": 0.1}, "warm_start": {"rounds": 1}},
        {"protocol": "ca2fl", "backdoor": "blended", "attackers": attackers("backdoor")},
        {"protocol": "catalyst", "backdoor": "subgroup", "attackers": attackers("backdoor")},
        {"evaluate": {"per_client": "own_rows"}},
    ],
    ids=["batch_norm", "resnet", "clipped", "blended", "subgroup", "own_rows"],
)
def test_other_models(changes):
    assert_as_on_the_cpu(tiny(rounds=2) | changes)


def test_convolutions_are_stacked_as_wide_as_the_round():
    with on_device():
        assert set_up(tiny(model=CNN), THERE).plan.stack == 6
    assert set_up(tiny(model=CNN), HERE).plan.stack == 1


@pytest.mark.parametrize("defense", sorted({*built_in(DEFENSES)} - {"fedrbn"}))
def test_every_defense(defense):
    data = {"kind": "digits", "trusted_fraction": 0.05, "max_train_rows": 300}
    scenario = tiny(rounds=3, data=data, protocol=FEDBUFF, defense=[quick(defense)])
    scenario |= {"exchange": "logits"} if defense in ("softmax", "cronus") else {}
    assert_as_on_the_cpu(scenario | {"attackers": attackers({"kind": "sign_flip", "scale": 3})})


@pytest.mark.parametrize("attack", built_in(ATTACKS))
def test_every_attack(attack):
    scenario = tiny(rounds=3, data={"kind": "digits", "max_train_rows": 200}, backdoor=PATCH)
    kind = quick(attack) | {"mpaf": {"scale": 0.1}}.get(attack, {})
    groups = attackers(kind, {"count": 6}, {"knows_defense": True})
    scenario |= {"attackers": groups, "train": {"report_losses": True}}
    scenario |= {"backdoor": BACKDOOR_FOR.get(attack, PATCH)}
    scenario |= {"exchange": "logits"} if ATTACKS.kinds[attack].only_for == "logits" else {}
    scenario |= {"defense": ["median"]} if attack.startswith("tailored") else {}
    if attack in ("fgsm", "pgd", "cw"):
        scenario |= {"surrogate": {"rounds": 1}}
    assert assert_as_on_the_cpu(scenario).updates["attack"].notna().any()


@pytest.mark.parametrize(
    "exchange",
    [
        "deltas",
        "logits",
        "lora",
        {"kind": "lora", "aggregation": "exact"},
        {"kind": "offsite", "distil_epochs": 1, "plugin_head": "also_leaky", "leaky_epochs": 1},
    ],
    ids=str,
)
def test_every_exchange_of_a_transformer(zoo, exchange):
    scenario = text_scenario(zoo, "llama", exchange=exchange, backdoor="phrase")
    scenario["data"] |= {"public_fraction": 0.1, "max_train_rows": 30, "max_test_rows": 10}
    scenario |= {"attackers": attackers("backdoor", {"count": 1}), "train": {"optimizer": "sgd"}}
    assert_as_on_the_cpu(scenario)


def test_neurotoxin_on_the_lstm():
    groups = attackers(["backdoor", "neurotoxin"], {"count": 10})
    scenario = chat_scenario(backdoor="sentence", attackers=groups, train={"batch_size": 4})
    assert_as_on_the_cpu(scenario, f"model.dropout={0.2 * EXACT}")


@pytest.mark.parametrize(
    ("model", "defense"),
    [
        ({"kind": "dps"}, {"kind": "k_fedshield", "threshold": 0.1}),
        (
            {"kind": "dps", "segmenter": "features"},
            {"kind": "k_fedshield", "aggregation": "adaptive"},
        ),
        ({"norm": "dual"}, {"kind": "fedrbn", "able": [9]}),
    ],
    ids=["dps", "literal dps", "fedrbn"],
)
def test_segmentation(hearts, model, defense):
    scenario = cardiac_scenario(hearts, model, defense=[defense], train={"batch_size": 4})
    assert_as_on_the_cpu(scenario)


def test_a_table_with_categories_and_a_trigger():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.normal(size=300), "kind": rng.choice([*"abc"], 300)})
    table.assign(label=table["x"] > 0).to_csv("table.csv", index=False)
    backdoor = {"kind": "columns", "values": {"kind": "a"}}
    scenario = tiny(data={"path": "table.csv"}, backdoor=backdoor, attackers=attackers("backdoor"))
    assert_as_on_the_cpu(scenario)


def test_data_and_states_that_do_not_fit_stay_on_the_host_and_change_no_bits(monkeypatch):
    scenario = chat_scenario(train={"optimizer": "adam", "keep_optimizer": True}, rounds=4)
    with on_device():
        resident = in_process.run(scenario, changes=[THERE])
        monkeypatch.setattr("fedray.core.devices.RESIDENT_SHARE", 0)
        assert_same(in_process.run(scenario, changes=[THERE]), resident)
    assert resident.scenario["resources"]["device"] == DEVICE


def test_the_server_may_stay_on_the_cpu():
    scenario = tiny(defense=["multi_krum"], attackers=attackers("sign_flip"))
    with on_device():
        found = simulate(scenario, THERE, "resources.server_device=cpu")
    assert found.simulation.exchange.version.is_cpu
    np.testing.assert_allclose(
        found.versions[-1], simulate(scenario, HERE).versions[-1], **TOLERANCE
    )


def test_defend_works_where_the_rows_are():
    rows = torch.randn(9, 40, generator=torch.Generator().manual_seed(0))
    chain = ["multi_krum", "clip", "median"]
    with on_device():
        found = fedray.defend(rows.to(DEVICE), chain)
        assert found.aggregate.device.type == DEVICE
        torch.testing.assert_close(found.aggregate.cpu(), fedray.defend(rows, chain).aggregate)


@pytest.mark.parametrize("algorithm", ["nudged", "scaffold", "fednova", "worker_momentum", "ditto"])
def test_a_users_own_hooks_and_the_client_algorithms(algorithm):
    assert_as_on_the_cpu(workbench(), f"train.algorithm={algorithm}", "rounds=7")


def test_a_pretrained_image_classifier():
    assert_as_on_the_cpu(image_scenario("vit", rounds=2, exchange="lora"), "train.optimizer=sgd")
