"""About how long a run computes, from timing a few steps of a job and a part of an evaluation."""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from fedray.config.setup import Setup
from fedray.core.arithmetic import pinned_arithmetic
from fedray.core.jobs import Job
from fedray.core.settings import updated
from fedray.exchanges.base import exchange_of

LONG_TRIAL = 3.0
"""In seconds."""
MOST_STEPS, TRIAL_WEIGHTS = 16, 2**21
TIMED_SETTINGS: dict[str, set[str] | bool] = {
    **dict.fromkeys(("data", "model", "exchange", "backdoor"), True),
    "clients": {"count"},
    "train": {"optimizer", "batch_size", "algorithm", "max_grad_norm", "augment"},
    "evaluate": {"split"},
}


class Cost(NamedTuple):
    steps: float
    seconds: float
    """On one core of this machine, without attacks and defenses."""


class CostModel:
    """Runs whose steps are alike share one timing."""

    def __init__(self) -> None:
        self.timings: dict[str, tuple[float, float]] = {}

    def __call__(self, setup: Setup) -> Cost:
        scenario, splits = setup.scenario, setup.task.splits
        key = f"{scenario.model_dump_json(include=TIMED_SETTINGS)} {setup.plan.stack}"
        if key not in self.timings:
            with pinned_arithmetic(1):
                self.timings[key] = _time_step_and_evaluation(setup)
        step, evaluation = self.timings[key]
        if scenario.evaluate.keep_best and scenario.evaluate.split == "test":
            evaluation *= 1 + len(splits["validation"]) / len(splits["test"])
        sizes, counts = np.unique(setup.population.sizes, return_counts=True)
        own = np.average([scenario.train.steps(size) for size in sizes.tolist()], weights=counts)
        public = scenario.exchange.public_rows_a_job(len(splits["public"]))
        jobs = scenario.rounds * scenario.protocol.updates_a_round
        steps = jobs * float(own + public / scenario.train.batch_size)
        evaluations = -(-scenario.rounds // scenario.evaluate.every)
        return Cost(steps, steps * step + evaluations * evaluation)


def _time_step_and_evaluation(setup: Setup) -> tuple[float, float]:
    """With the client of the most ordinary size, as often as a stack holds it."""
    sizes, scenario = setup.population.sizes, setup.scenario
    client = int(np.abs(sizes - sizes.mean()).argmin())
    count = min(setup.plan.stack, scenario.protocol.at_once)
    jobs = [Job(0.0, serial, client, serial, 1, rows=int(sizes[client])) for serial in range(count)]
    setup = _for_trial(setup)
    server = exchange_of(setup).server(setup)
    workers, versions = server.clients()("cpu"), {0: server.version}
    steps = setup.scenario.train.steps(int(sizes[client]))
    step = _seconds(partial(workers.work, jobs, versions)) / (count * steps)
    parts = server.evaluation(0, {}, scenario.evaluate.split, last=False).jobs
    part = parts[len(parts) // 2]
    share = part.rows / sum(job.rows for job in parts)
    return step, _seconds(partial(workers.evaluate, [part], versions)) / share


def _for_trial(setup: Setup) -> Setup:
    """The larger the model, the fewer steps a job takes."""
    scenario, plan = setup.scenario, setup.plan
    weights = (plan.client_size or plan.payload.size) + plan.frozen_size
    most = min(
        scenario.train.max_steps or MOST_STEPS, max(2, min(MOST_STEPS, TRIAL_WEIGHTS // weights))
    )
    short = updated(
        scenario,
        train=updated(scenario.train, max_steps=most),
        clients=updated(
            scenario.clients, groups=[updated(g, train=None) for g in scenario.clients.groups]
        ),
        exchange=scenario.exchange.without_preparation(),
        resources=updated(scenario.resources, device="cpu", server_device="cpu"),
    )
    return replace(setup, scenario=short)


def _seconds(work: Callable[[], object]) -> float:
    """A quick call is timed again, as a first one also sets things up."""
    for _ in range(2):
        start = time.perf_counter()
        work()
        if (seconds := time.perf_counter() - start) > LONG_TRIAL:
            break
    return seconds
