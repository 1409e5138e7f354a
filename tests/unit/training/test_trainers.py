"""The sequential and the batched trainer."""

from copy import deepcopy
from dataclasses import replace

import numpy as np
import pytest
import support.models  # noqa: F401
import torch
from support import set_up, simulate, tiny

import fedray
from fedray.core.layout import flatten
from fedray.core.settings import updated
from fedray.core.streams import stream
from fedray.training.batched import BatchedTrainer
from fedray.training.job import TrainingContext, TrainingJob
from fedray.training.sequential import SequentialTrainer
from fedray.training.settings import Train

SIZES = [1, 5, 16, 17, 33, 40, 7, 16, 50, 3, 21]
SETTINGS = [
    Train(lr=0.1, batch_size=16),
    Train(lr=0.05, batch_size=7, epochs=2, momentum=0.9, weight_decay=0.01),
    Train(lr=0.1, batch_size=16, epochs=3, prox_mu=0.5),
    Train(optimizer="adam", batch_size=16, weight_decay=0.01),
    Train(optimizer="adamw", batch_size=8, epochs=2, weight_decay=0.1),
]


def prepared(model, settings):
    setup = set_up(tiny(model=model))
    task = setup.task
    network = setup.scenario.model.create(task, stream(0, "model"))
    return task, network, TrainingContext(settings, task.splits["train"], task.loss, max(SIZES))


def jobs(network, places=None):
    """Ragged clients who start from different weights."""
    start = flatten(network)
    return [
        TrainingJob(start * (1 + i / 50), np.arange(SIZES[i]) + 60 * i, stream(0, "job", i))
        for i in places or range(len(SIZES))
    ]


def trained(trainer, jobs, context):
    """The jobs' weights after training, and their losses."""
    trainer.train(jobs, context)
    return np.stack([job.trained for job in jobs]), np.array([job.loss for job in jobs])


def with_torch_optim(network, task, job, context):
    network, settings = deepcopy(network), context.settings
    torch.nn.utils.vector_to_parameters(job.weights.clone(), network.parameters())
    options = {"lr": settings.rate, "weight_decay": settings.weight_decay}
    if settings.optimizer == "sgd":
        optimizer = torch.optim.SGD(network.parameters(), momentum=settings.momentum, **options)
    else:
        kind = {"adam": torch.optim.Adam, "adamw": torch.optim.AdamW}[settings.optimizer]
        optimizer = kind(network.parameters(), **options)
    for rows in job.batches(context):
        inputs, labels = task.batch(context.examples, rows)
        drift = torch.nn.utils.parameters_to_vector(network.parameters())
        drift = drift - job.weights.clone()
        loss = torch.nn.functional.cross_entropy(network(inputs), labels)
        optimizer.zero_grad()
        (loss + (settings.prox_mu or 0) / 2 * drift.square().sum()).backward()
        optimizer.step()
    return flatten(network).numpy()


@pytest.mark.parametrize("settings", SETTINGS)
@pytest.mark.parametrize("model", [{"hidden": [13, 9]}, {"hidden": []}, "test_tied"])
def test_both_paths_agree_with_torch_optim(model, settings):
    task, network, context = prepared(model, settings)
    expected = [with_torch_optim(network, task, job, context) for job in jobs(network)]
    (single, single_losses), (stacked, stacked_losses) = (
        trained(path(deepcopy(network), task), jobs(network), context)
        for path in (SequentialTrainer, BatchedTrainer)
    )
    np.testing.assert_allclose(single, expected, atol=2e-5)
    np.testing.assert_allclose(stacked, expected, atol=2e-5)
    np.testing.assert_allclose(stacked_losses, single_losses, rtol=1e-4)


@pytest.mark.parametrize("protocol", ["sync", "fedbuff", "fedasync"])
def test_whole_runs_agree_on_both_paths(protocol):
    scenario = tiny(protocol=protocol, clients={"count": 12, "partition": "dirichlet"})
    stacked, single = simulate(scenario), simulate(scenario, "train.path=one_by_one")
    np.testing.assert_allclose(stacked.versions[-1], single.versions[-1], atol=1e-5)
    assert not np.allclose(stacked.versions[-1], stacked.versions[0], atol=1e-3)


@pytest.mark.parametrize("settings", [SETTINGS[0], SETTINGS[1], SETTINGS[4]])
@pytest.mark.parametrize(
    "model",
    [
        {"hidden": [13, 1, 9]},
        {"hidden": [7, 5], "dropout": 0.3},
        {"hidden": [7, 5], "norm": "layer"},
        {},
        "test_cnn",
    ],
)
def test_a_jobs_bits_do_not_depend_on_its_stack(model, settings):
    task, network, context = prepared(model, settings)
    batched = BatchedTrainer(deepcopy(network), task)
    together = trained(batched, jobs(network), context)
    for places in ([3], [0], [10, 9, 8], [7, 2, 4, 1, 5, 6, 3]):
        weights, losses = trained(batched, jobs(network, places), context)
        assert weights.tobytes() == together[0][places].tobytes()
        assert losses.tolist() == together[1][places].tolist()


def test_stacked_dropout_is_inverted_dropout_with_the_jobs_own_masks():
    task, network, context = prepared(
        {"hidden": [9], "dropout": 0.25}, Train(lr=0.5, batch_size=16)
    )
    batched = BatchedTrainer(deepcopy(network), task)
    [weights], _ = trained(batched, jobs(network, [2]), context)

    [job] = jobs(network, [2])
    torch.nn.utils.vector_to_parameters(job.weights.clone(), network.parameters())
    inputs, labels = task.batch(context.examples, job.batches(context)[0])
    kept = torch.from_numpy(job.rng.random((16, 9), dtype=np.float32) >= 0.25)
    outputs = network[3](network[0](inputs).relu() * kept / 0.75)
    torch.nn.functional.cross_entropy(outputs, labels).backward()
    gradient = torch.cat([tensor.grad.flatten() for tensor in network.parameters()]).numpy()
    np.testing.assert_allclose(weights, job.weights.numpy() - 0.5 * gradient, atol=1e-6)


@pytest.mark.parametrize("path", [SequentialTrainer, BatchedTrainer])
def test_a_kept_optimizer_makes_two_jobs_one(path):
    settings = Train(optimizer="adam", lr=0.01, batch_size=64, keep_optimizer=True)
    task, network, context = prepared({"hidden": [9]}, settings)
    trainer = path(deepcopy(network), task)
    [first] = jobs(network, [4])
    trainer.train([first], context)
    [job] = jobs(network, [4])
    second = TrainingJob(first.trained, job.rows, job.rng, first.optimizer)
    twice = TrainingContext(updated(settings, epochs=2), context.examples, task.loss, 50)
    expected = with_torch_optim(network, task, jobs(network, [4])[0], twice)
    np.testing.assert_allclose(trained(trainer, [second], context)[0][0], expected, atol=1e-4)


@pytest.mark.parametrize(
    ("model", "says"),
    [
        ({"dropout": 0.5}, "stacked, many clients at once"),
        ({"norm": "layer"}, "stacked, many clients at once"),
        ("test_cnn", "one by one, because stacked convolutions"),
        ({"norm": "batch"}, "one by one, because padding would corrupt BatchNorm"),
        ("test_lstm", "one by one, because recurrent"),
        ("test_noisy", "one by one, because torch.vmap can't run it"),
        ({"hidden": [1100, 1100]}, "one by one, because stacking gains nothing"),
    ],
)
def test_check_names_the_path(model, says):
    assert says in fedray.check(tiny(model=model))


def test_forcing_a_stack_that_cannot_work_is_refused():
    with pytest.raises(fedray.InputError, match="can't be stacked"):
        set_up(tiny(model={"norm": "batch"}, train={"path": "stacked"}))


@pytest.mark.parametrize("model", [{"hidden": [13, 9], "norm": "layer"}, "cnn"])
def test_jobs_of_one_sgd_step_agree_with_torch_optim_among_longer_ones(model):
    task, network, context = prepared(model, Train(lr=0.1, batch_size=16))
    start = flatten(network)

    def from_one_version():
        return [replace(job, weights=start) for job in jobs(network)]

    expected = [with_torch_optim(network, task, job, context) for job in from_one_version()]
    trainer, found = SequentialTrainer(deepcopy(network), task), from_one_version()
    assert {trainer._is_one_sgd_step(job, context) for job in found} == {True, False}
    trainer.train(found, context, changes=True)
    np.testing.assert_allclose([start + job.trained for job in found], expected, atol=1e-6)


def test_a_model_that_changes_its_own_weights_uploads_that_change():
    task, network, context = prepared({"hidden": []}, Train(lr=0, batch_size=16))

    def shift(layer, _):
        layer.bias.data += 1

    network[0].register_forward_pre_hook(shift)
    SequentialTrainer(network, task).train(found := jobs(network, [1]), context, changes=True)
    torch.testing.assert_close(found[0].trained[-10:], torch.ones(10))
