"""FedAvg and FedMD as one would write them in PyTorch: the baseline where there is no peer.

They get a run's data, clients and model, which is a plain module; LoRA's is peft's. Each batch is
made before the timing, and padded to its longest row. They keep no log and no checkpoint. Both are
generators that yield at the end of each round.
"""

from copy import deepcopy

import numpy as np
import torch
from torch.nn import functional

from fedray.core.self_trained import SelfTrained
from fedray.exchanges.logit_clients import client_model
from fedray.models.transformer import Classifier
from fedray.tasks.next_token.task import Positions


def batches_of(task, split, rows, size):
    return list(task.batches(task.splits[split], np.split(rows, range(size, len(rows), size))))


def held_out_batches(task, train):
    examples = task.splits["test"]
    if task.classifies:
        rows = np.concatenate(task.evaluation_batches(examples, np.arange(len(examples))))
        return batches_of(task, "test", rows, 256 if examples.inputs.dtype != np.int32 else 64)
    return batches_of(task, "test", np.arange(len(examples)), train.batch_size)


def loss_of(model, task, inputs, labels):
    if isinstance(model, SelfTrained) and model.training:
        return model.objective(inputs, labels, task.loss)[0]
    # A Classifier's own forward pass would sort the batch by length.
    is_text = isinstance(model, Classifier)
    outputs = model.network(**model.encode(inputs)).logits if is_text else model(inputs)
    if isinstance(outputs, Positions):
        labels = labels[:, : outputs.states.shape[1]]
        outputs, labels = outputs.head(outputs.states[labels >= 0]), labels[labels >= 0]
        if not model.training:
            (outputs.argmax(dim=1) == labels).sum()
        return functional.cross_entropy(outputs, labels)
    return task.loss(outputs, labels).mean()


def new_optimizer(model, train):
    parameters = [one for one in model.parameters() if one.requires_grad]
    if train.optimizer == "sgd":
        return torch.optim.SGD(parameters, train.rate, train.momentum)
    return torch.optim.AdamW(parameters, train.rate, weight_decay=train.weight_decay)


def fit(model, optimizer, batches, loss):
    model.train()
    for inputs, labels in batches:
        optimizer.zero_grad()
        loss(inputs, labels).backward()
        optimizer.step()


@torch.no_grad()
def evaluate(model, task, batches):
    return sum(loss_of(model.eval(), task, *batch) for batch in batches).item()


def clients_batches(setup, task, cohorts):
    train, rows_of = setup.scenario.train, setup.population.rows_of
    return {
        client: batches_of(task, "train", rows_of(client), train.batch_size) * train.epochs
        for client in set().union(*cohorts)
    }


def models_of(setup):
    """Those to evaluate. The first one trains."""
    if setup.scenario.exchange.kind != "offsite":
        return [setup.scenario.exchange.initial_model(setup)]
    server = setup.scenario.exchange.server(setup)
    with server.emulating():
        return [deepcopy(server.model), server.model]


def fedavg(setup, cohorts, device="cpu"):
    scenario, task = setup.scenario, setup.task.on(device)
    model, *others = (one.to(device) for one in models_of(setup))
    clients, held_out = (
        clients_batches(setup, task, cohorts),
        held_out_batches(task, scenario.train),
    )
    tensors = [one.data for one in model.parameters() if one.requires_grad]
    weights = [one.clone() for one in tensors]
    for round_, cohort in enumerate(cohorts, 1):
        mean, sizes = [torch.zeros_like(one) for one in weights], setup.population.sizes[cohort]
        for client, size in zip(cohort, sizes, strict=True):
            torch._foreach_copy_(tensors, weights)
            optimizer = new_optimizer(model, scenario.train)
            fit(model, optimizer, clients[client], lambda *batch: loss_of(model, task, *batch))
            torch._foreach_add_(mean, tensors, alpha=size / sizes.sum())
        torch._foreach_copy_(tensors, weights := mean)
        for one in (model, *others) if round_ % scenario.evaluate.every == 0 else ():
            evaluate(one, task, held_out)
        weights[0].sum().item()  # Waits for the device.
        yield


def fedmd(setup, cohorts):
    """Every client takes part in every round, and is evaluated after it has distilled."""
    task, train = setup.task, setup.scenario.train
    clients, held_out = clients_batches(setup, task, cohorts), held_out_batches(task, train)
    public, _ = task.batch(task.splits["public"], np.arange(len(task.splits["public"])))
    models = {client: client_model(setup, client) for client in clients}
    optimizers = {client: new_optimizer(model, train) for client, model in models.items()}
    for cohort in cohorts:
        logits = []
        for client in cohort:
            own = models[client]
            fit(own, optimizers[client], clients[client], lambda *b, m=own: loss_of(m, task, *b))
            with torch.no_grad():
                logits.append(own.eval()(public))
        consensus = torch.stack(logits).mean(dim=0)
        pairs = [
            *zip(public.split(train.batch_size), consensus.split(train.batch_size), strict=True)
        ]
        for client, own in models.items():
            fit(own, optimizers[client], pairs, lambda x, y, m=own: functional.l1_loss(m(x), y))
            evaluate(own, task, held_out)
        yield
