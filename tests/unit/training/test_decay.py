"""Learning rates that change with every step."""

import numpy as np
import pytest
import torch
import transformers
from support import set_up, simulate, tiny

import fedray
from fedray.core.layout import flatten
from fedray.core.streams import stream
from fedray.runs.extension import obstacle
from fedray.training.job import TrainingContext, TrainingJob

SCHEDULES = {
    "linear": transformers.get_linear_schedule_with_warmup,
    "cosine": transformers.get_cosine_schedule_with_warmup,
}


@pytest.mark.parametrize("kind", SCHEDULES)
@pytest.mark.parametrize("optimizer", ["sgd", "adamw"])
def test_a_run_takes_the_steps_of_the_transformers_schedule(kind, optimizer):
    decay = {"kind": kind, "every": "step", "warmup": 0.25}
    train = {"optimizer": optimizer, "lr": 0.05, "weight_decay": 0.1, "decay": decay}
    train |= {"max_steps": 5, "keep_optimizer": True}
    outcome = simulate(tiny(clients={"count": 1}, protocol="sync", train=train))
    setup = outcome.simulation.setup
    task, rows = setup.task, setup.population.rows_of(0)
    model = setup.scenario.model.create(task, stream(0, "model"))
    own = {"sgd": torch.optim.SGD, "adamw": torch.optim.AdamW}[optimizer]
    steps = own(model.parameters(), lr=0.05, weight_decay=0.1)
    schedule = SCHEDULES[kind](steps, num_warmup_steps=5, num_training_steps=20)
    context = TrainingContext(setup.scenario.train, task.splits["train"], task.loss, len(rows))
    for number in range(4):
        for batch in TrainingJob(None, rows, stream(0, "train", 0, number)).batches(context):
            inputs, labels = task.batch(context.examples, batch)
            steps.zero_grad()
            torch.nn.functional.cross_entropy(model(inputs), labels).backward()
            steps.step()
            schedule.step()
    np.testing.assert_allclose(outcome.versions[-1], flatten(model), atol=2e-5)


def test_stale_jobs_follow_the_round_of_their_dispatch_on_any_number_of_actors():
    train = {"decay": {"kind": "linear", "every": "step", "warmup": 0.5}}
    scenario = tiny(protocol={"kind": "fedbuff", "buffer": 3}, train=train)
    assert simulate(scenario).bits == simulate(scenario, actors=3, restart_every=1).bits


def test_even_a_run_of_one_round_cannot_be_extended():
    longer = set_up(tiny(train={"decay": {"kind": "linear", "every": "step"}})).scenario
    assert "spread over 1 rounds" in obstacle(longer, planned=1)


def test_a_warm_up_by_rounds_is_refused():
    with pytest.raises(fedray.InputError, match="warmup: needs `every: step`"):
        fedray.check(tiny(train={"decay": {"kind": "cosine", "warmup": 0.1}}))
