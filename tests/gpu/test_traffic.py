"""What a run would cost on a card, counted on the pretend device."""

import gc
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from support import attackers, set_up, tiny
from support.chat import chat_scenario

from fedray.core.jobs import Job
from fedray.engine.in_process import InProcessWorkers
from fedray.engine.simulation import Simulation

THERE = "resources.device=pretend"
DEFENDED = {"defense": ["multi_krum", "clip", "noise"], "rounds": 5}


def per_update(traffic, scenario, *changes):
    """After the first round, in which the data and the model go to the device."""
    setup = set_up(scenario, THERE, *changes)
    simulation = Simulation(setup, InProcessWorkers(setup))
    simulation.play_round()
    simulation.evaluator.finished(wait=True)
    traffic.clear()
    while not simulation.over:
        simulation.play_round()
    updates = sum(len(ended.updates) for ended in simulation.evaluator.finished(wait=True))
    return Counter({name: count / updates for name, count in traffic.items()})


@pytest.mark.parametrize("protocol", ["sync", "fedbuff"])
@pytest.mark.parametrize("path", ["auto", "one_by_one"])
@pytest.mark.parametrize("model", ["mlp", "cnn", "lstm"])
def test_waits_and_copies_do_not_grow_with_a_jobs_steps(traffic, model, path, protocol):
    train = {"optimizer": "adam", "keep_optimizer": True, "report_losses": True, "path": path}
    scenario = tiny(data={"kind": "digits", "max_train_rows": 400}, backdoor="patch")
    if model == "lstm":
        scenario = chat_scenario(backdoor="sentence")
    elif model == "cnn":
        scenario, train = scenario | {"model": "cnn"}, train | {"augment": ["crop", "flip"]}
    else:
        scenario |= {"model": {"dropout": 0.1}}
    scenario |= DEFENDED | {
        "train": train,
        "protocol": protocol,
        "attackers": attackers("backdoor"),
    }
    few, many = (per_update(traffic, scenario, f"train.epochs={epochs}") for epochs in (1, 4))
    assert many["launches"] > 2 * few["launches"]
    assert many["waits"] == few["waits"] <= 2
    assert many["copies in"] <= few["copies in"] <= 3


def test_small_takes_at_most_two_launches_an_update(traffic):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.standard_normal((16_000, 64), dtype=np.float32)).add_prefix("x")
    table.assign(label=rng.integers(10, size=len(table))).to_parquet("small.parquet")
    scenario = {"data": {"path": "small.parquet"}, "model": {"hidden": [128]}, "rounds": 4}
    scenario |= {"clients": {"count": 200}, "train": {"batch_size": 16}}
    assert per_update(traffic, scenario | {"protocol": {"per_round": 100}})["launches"] <= 2


@pytest.mark.parametrize(
    ("optimizer", "attack", "copies"),
    [
        ("sgd", None, 2.2),
        ("adam", None, 4.3),
        ("sgd", "neurotoxin", 3.3),
        ("adam", "neurotoxin", 4.6),
    ],
)
def test_a_job_holds_few_copies_of_the_weights(traffic, monkeypatch, optimizer, attack, copies):
    """As on an actor, which reads a large version from the host."""
    from support.pretend_device import MEMORY

    # Pieces are as small beside this model as the usual ones are beside GPT-2.
    monkeypatch.setattr("fedray.policies.attacks.neurotoxin.PIECE", 2**15)
    train = {"optimizer": optimizer, "batch_size": 4, "path": "one_by_one", "max_grad_norm": 1}
    scenario = tiny(model={"hidden": [300] * 13}, train=train, clients={"count": 100})
    setup = set_up(scenario | {"attackers": attackers(attack or "sign_flip", {"ids": [0]})}, THERE)
    server = setup.scenario.exchange.server(setup)
    version, workers = server.version.cpu(), server.clients()("pretend")
    workers.task.batch(setup.task.splits["train"], np.arange(2))
    gc.collect()
    before = MEMORY["peak"] = MEMORY["now"]
    workers.work([Job(0, 1, 0, 0, 1, entry=0)], {0: version})
    assert 2 < (MEMORY["peak"] - before) / version.nbytes < copies
