"""Scoring the models that clients keep for themselves, as under Ditto."""

from collections.abc import Mapping, Sequence
from itertools import islice, product

import numpy as np

from fedray.config.population import NONE
from fedray.config.setup import Setup
from fedray.core.arrays import Array, State
from fedray.core.jobs import EvaluationJob
from fedray.evaluation.per_client import MOST_CLIENTS_SCORED, accuracy_for_labels
from fedray.exchanges.base import Evaluation
from fedray.tasks.task import Chunk, Metrics


def personal_evaluation(
    setup: Setup, round_: int, states: Mapping[int, State], split: str, chunks: Sequence[Chunk]
) -> Evaluation:
    """Of the first honest clients that have trained."""
    if not setup.scenario.train.algorithm.is_personal:
        return Evaluation([], lambda _: {})
    population, task, clean = setup.population, setup.task, [c for c in chunks if not c.triggered]
    honest = (client for client in sorted(states) if population.attacker_group[client] == NONE)
    clients = list(islice((c for c in honest if "personal" in states[c]), MOST_CLIENTS_SCORED))
    models = [{"personal": states[client]["personal"], "split": split} for client in clients]
    jobs = [
        EvaluationJob(round_, serial, index, len(chunk.rows), state)
        for serial, (state, (index, chunk)) in enumerate(product(models, enumerate(clean)))
    ]

    def merge(found: list[Array]) -> Metrics:
        held_out = task.splits[split].labels
        labels, scores = held_out[np.concatenate([chunk.rows for chunk in clean])], []
        for place, client in enumerate(clients):
            outputs = np.concatenate(found[place * len(clean) : (place + 1) * len(clean)])
            own = task.splits["train"].labels[population.rows_of(client)]
            scores += accuracy_for_labels(outputs, labels, own)
        if not scores:
            return {}
        return {
            "personal_accuracy": float(np.mean(scores)),
            "personal_spread": float(np.std(scores)),
        }

    return Evaluation(jobs, merge)
