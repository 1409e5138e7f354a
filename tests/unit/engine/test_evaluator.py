"""Evaluation as jobs, which may end rounds later and on any actor."""

import pandas as pd
import pytest
import torch
from support import attackers, set_up, simulate, tiny
from support.simulation import RecordingWorkers
from torch import nn

import fedray
from fedray.engine.evaluator import MOST_PENDING
from fedray.engine.simulation import Simulation
from fedray.extend import Data, Model, Task
from fedray.tasks.task import DATA


class Restless(nn.Linear):
    """Its outputs follow random numbers, its buffer and whether it has ever trained."""

    def __init__(self):
        super().__init__(64, 10)
        self.register_buffer("calls", torch.zeros((), dtype=torch.int64))
        self.has_trained = False

    def forward(self, inputs):
        if self.training:
            self.has_trained = True
            return super().forward(inputs)
        self.calls += 1
        return super().forward(inputs) * (self.calls + self.has_trained) + torch.randn(10)


class RestlessModel(Model):
    """For tests."""

    kind: str = "test_restless"

    def create(self, task, rng):
        torch.manual_seed(0)
        return Restless()


class Autocast(nn.Linear):
    one_by_one_because = "it casts"

    def forward(self, inputs):
        return super().forward(inputs).bfloat16()


class AutocastModel(Model):
    """For tests."""

    kind: str = "test_bfloat16"

    def build(self, task):
        return Autocast(64, 10)


class OwnEvaluation(Task):
    def evaluate(self, model, split):
        return {"accuracy": 1.0}


class OwnEvaluationData(Data):
    """For tests."""

    kind: str = "test_own_evaluation"

    def load(self, owner_column):
        task = DATA.parse("digits").load(owner_column)
        return OwnEvaluation(task.splits, task.classes, task.input_shape)


@pytest.fixture(autouse=True)
def _many_chunks(monkeypatch):
    monkeypatch.setattr(Task, "evaluation_batch", 50)


def test_chunks_give_the_figures_of_all_rows_at_once():
    outcome = simulate(tiny(backdoor="patch", attackers=attackers("backdoor")), actors=3)
    task, model = outcome.simulation.setup.task, outcome.simulation.exchange.current_model()
    inputs, labels = (torch.tensor(part) for part in vars(task.splits["test"]).values())
    outputs, target = model(inputs).detach(), task.trigger.target
    stamped = model(task.trigger.stamp(inputs[labels != target])).argmax(dim=1)
    assert len(task.chunks("test")) > 10
    assert outcome.final["accuracy"] == (outputs.argmax(dim=1) == labels).double().mean()
    assert outcome.final["backdoor_accuracy"] == (stamped == target).double().mean()
    assert outcome.final["loss"] == pytest.approx(nn.functional.cross_entropy(outputs, labels))


@pytest.mark.parametrize(
    "changes",
    [
        {"backdoor": "patch", "attackers": attackers("backdoor", rounds="3-6")},
        {"attackers": attackers("sign_flip", start_when={"metric": "loss", "below": 2.29})},
        {"backdoor": "learned", "attackers": attackers("iba")},
        {"exchange": "logits"},
        {"model": "test_restless", "train": {"path": "one_by_one"}},
    ],
    ids=range(5),
)
def test_late_evaluations_change_no_line_of_the_log(changes):
    scenario = tiny(rounds=14, protocol={"kind": "fedbuff", "buffer": 4}) | changes
    prompt, late = simulate(scenario), simulate(scenario, actors=3)
    pd.testing.assert_frame_equal(late.rounds, prompt.rounds, check_exact=True)
    assert late.bits == prompt.bits


def test_a_model_that_has_trained_never_evaluates():
    outcome = simulate(tiny(model="test_restless", train={"path": "one_by_one"}))
    workers = outcome.simulation.workers.client
    assert workers.sequential.model.has_trained and not workers.for_evaluation.model.has_trained


def test_rounds_go_on_ahead_of_their_evaluations_but_only_so_far():
    setup = set_up(tiny(rounds=30))
    simulation, reported = Simulation(setup, RecordingWorkers(setup, actors=2)), []
    for _ in range(20):
        simulation.play_round()
        reported += [ended.record["round"] for ended in simulation.evaluator.finished(wait=False)]
    assert reported == list(range(1, 21 - MOST_PENDING))
    assert len(simulation.queue.models.versions) == MOST_PENDING


def test_outputs_in_bfloat16_are_scored():
    assert (
        0 < simulate(tiny(model="test_bfloat16", train={"report_losses": True})).final["loss"] < 3
    )


def test_a_task_whose_own_evaluation_would_be_passed_over_is_refused():
    with pytest.raises(fedray.InputError, match="Override the task's `score`"):
        set_up(tiny(data="test_own_evaluation"))
