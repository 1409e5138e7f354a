"""How far crafted rows fool the attackers' surrogate, and how much a model's purifier undoes."""

from collections import defaultdict
from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor, nn

from fedray.config.setup import Setup
from fedray.core.arrays import State
from fedray.core.self_trained import SelfTrained
from fedray.evaluation.per_client import with_local
from fedray.exchanges.local_training import crafted_rows, surrogate
from fedray.tasks.task import Metrics, Task

MOST_ROWS = 512


@torch.no_grad()
def poison_scores(setup: Setup, model: nn.Module, states: Mapping[int, State]) -> Metrics:
    """The surrogate's score against the true labels, on the attackers' rows in each of their forms.

    A form's distance is its mean absolute difference from the clean rows.
    """
    setup, crafted = setup.on("cpu"), crafted_rows(states)
    can_score = setup.task.predicts_classes or type(setup.task).score is not Task.score
    if not (crafted and can_score):
        return {}
    task, network, metric = setup.task, surrogate(setup), setup.task.metrics[0]
    outputs, gaps = defaultdict[str, list[Tensor]](list), defaultdict[str, list[Tensor]](list)
    labels = []
    for client, examples in crafted.items():
        places = np.arange(len(examples))[:: -(-len(examples) * len(crafted) // MOST_ROWS)]
        clean, true = task.batch(task.splits["train"], setup.population.rows_of(client)[places])
        forms = {"clean": clean, "poisoned": torch.tensor(examples.inputs[places])}
        if isinstance(model, SelfTrained):
            with with_local(model.eval(), states[client].get("local")):
                forms |= model.views(forms["poisoned"])
        labels.append(true)
        for name, inputs in forms.items():
            outputs[name] += map(network, inputs.split(task.evaluation_batch))
            gaps[name].append((inputs - clean).abs().double())
    scores = {
        f"surrogate_{metric}_{name}": task.score(torch.cat(parts), torch.cat(labels))[metric]
        for name, parts in outputs.items()
    }
    del gaps["clean"]
    return scores | {f"{name}_distance": torch.cat(own).mean().item() for name, own in gaps.items()}
