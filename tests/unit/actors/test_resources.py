"""Fitting a run to the machines."""

import pytest
import torch

import fedray
from fedray.actors.cluster.resources import Capacity, Machine, fit
from fedray.actors.failures import advice
from fedray.config.scenario import Resources


def test_an_actor_must_fit_on_one_node_and_an_autoscaler_counts():
    head, worker = Machine(cores=16, gpus=0), Machine(cores=2, gpus=1)
    resources = fit(Resources(), Capacity([head, worker, worker]), jobs_at_once=50)
    assert (resources.actors, resources.gpus_per_actor) == (4, 0.5)
    with pytest.raises(fedray.InputError, match="asks for 1 actor"):
        fit(Resources(threads_per_actor=4), Capacity([head, worker, worker]), 50)
    growing = Capacity([head], at_most=[head, *[worker] * 4])
    fit(Resources(actors=8, gpus_per_actor=0.5), growing, 50)
    with pytest.raises(fedray.InputError, match="can grow to 24 core"):
        fit(Resources(actors=9, gpus_per_actor=0.5), growing, 50)


def test_a_full_gpu_names_its_setting():
    assert "resources.gpus_per_actor" in advice(torch.OutOfMemoryError("CUDA out of memory"))


@pytest.mark.parametrize(
    "asked", [{"actors": 5}, {"threads_per_actor": 8}, {"actors": 3, "gpus_per_actor": 0.4}]
)
def test_more_resources_than_exist_are_refused(asked):
    with pytest.raises(fedray.InputError, match=r"has 4 core\(s\) and 1 GPU"):
        fit(Resources(**asked), Capacity([Machine(cores=4, gpus=1)]), jobs_at_once=10)


def test_resources_default_to_what_is_there():
    resources = fit(Resources(), Capacity([Machine(cores=6, gpus=2)]), jobs_at_once=10)
    assert (resources.actors, resources.gpus_per_actor) == (6, 0.3333)
