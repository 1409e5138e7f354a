"""The cost that `check` estimates. Its steps are counted by hand; its seconds are not tested."""

import re

import pytest
from support import set_up, tiny

import fedray
from fedray.engine.cost import CostModel
from fedray.monitor.cost import describe_cost

EVEN = {"kind": "digits", "max_train_rows": 1200}


def test_steps_count_each_job_and_a_pretraining_run_once():
    # 4 rounds x 6 jobs x 4 batches of 100 rows; the warm start has 2 x 38 batches.
    assert CostModel()(set_up(tiny(data=EVEN))).steps == 96
    study = tiny(data=EVEN, warm_start={"rounds": 2}, sweep={"seed": [0, 1]})
    assert re.search(
        r"cost +about 270 training steps, and roughly \d+ seconds", fedray.check(study)
    )
    assert "training steps" not in fedray.check(study, timed=False)


def test_runs_that_differ_in_their_rate_share_a_timing():
    cost_of = CostModel()
    short, long = (cost_of(set_up(tiny(rounds=n, train={"lr": 1 / n}))) for n in (4, 40))
    assert long.seconds == pytest.approx(10 * short.seconds) and short.seconds > 0
    cost_of(set_up(tiny(model={"hidden": [5]})))
    assert len(cost_of.timings) == 2


def test_a_model_that_does_not_fit_here_is_not_tried():
    assert describe_cost([set_up(tiny())], free_memory=1).startswith("not estimated")
