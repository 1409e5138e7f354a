"""Fitting a run to the machines."""

import pytest
import torch
from support import in_process, set_up, tiny
from support.tiny_transformers import text_scenario

import fedray
from fedray.actors.cluster.resources import Capacity, GpuMemory, Machine, fit
from fedray.actors.failures import advice
from fedray.config.scenario import Resources
from fedray.runs.key import check_versions, versions


def test_an_actor_must_fit_on_one_node():
    head, worker = Machine(cores=16, gpus=0), Machine(cores=2, gpus=1)
    resources = fit(Resources(), Capacity([head, worker, worker]), calls_at_once=50)
    assert (resources.actors, resources.gpus_per_actor) == (4, 0.5)
    with pytest.raises(fedray.InputError, match="asks for 1 actor"):
        fit(Resources(threads_per_actor=4), Capacity([head, worker, worker]), 50)


@pytest.mark.parametrize(
    ("asked", "actors", "share"),
    [
        ({"actors": 9, "gpus_per_actor": 0.5}, 9, 0.5),
        ({"device": "cuda"}, 1, 1),
        ({"device": "cuda", "actors": 6}, 6, 0.25),
    ],
)
def test_a_head_without_workers_asks_for_the_gpus_that_are_stated(asked, actors, share):
    head = Capacity([Machine(cores=16, gpus=0)], grows=True)
    resources = fit(Resources(**asked), head, 50, GpuMemory(card=16, actor=3, server=3))
    assert (resources.device, resources.actors, resources.gpus_per_actor) == ("cuda", actors, share)
    with pytest.raises(fedray.InputError, match="and 0 GPU"):
        fit(Resources(**asked), Capacity(head.nodes), 50)


@pytest.mark.parametrize(
    ("actor", "server", "side_by_side", "expected"),
    [
        (2, 2, 1, (8, 0.125, None)),
        (5, 9, 1, (3, 0.3333, None)),
        (5, 13, 1, (4, 0.25, "cpu")),
        (5, 7, 9, (2, 0.5, None)),
        (30, 1, 1, (1, 1, None)),
    ],
)
def test_the_share_of_a_card_follows_from_the_model(actor, server, side_by_side, expected):
    node = Capacity([Machine(cores=16, gpus=1)])
    found = fit(Resources(), node, 10, GpuMemory(24, actor, server), side_by_side)
    assert (found.actors, found.gpus_per_actor, found.server_device) == expected


@pytest.mark.parametrize(
    ("resources", "says"),
    [
        ({"device": "gpu"}, "no device that torch computes on"),
        ({"device": "meta"}, "no device that torch computes on"),
        ({"device": "cuda:1"}, "CUDA_VISIBLE_DEVICES"),
        ({"device": "cpu", "gpus_per_actor": 0.5}, "must be 0"),
        ({"device": "cuda", "gpus_per_actor": 0}, "must be above 0"),
        ({"device": "cpu", "server_device": "cuda"}, "the same as `device`"),
    ],
)
def test_devices_that_cannot_be_meant_are_refused(resources, says):
    with pytest.raises(fedray.InputError, match=says):
        fedray.check(tiny(resources=resources))


def test_a_device_that_torch_lacks_stops_the_run():
    with pytest.raises(fedray.RunError, match=r"given the device xla.*can't use it"):
        in_process.run(tiny(resources={"device": "xla"}))


def test_nodes_may_differ_in_their_builds_but_not_in_their_versions(zoo):
    here = versions(set_up(text_scenario(zoo, exchange="lora"))) | {"torch": "2.13.0+cpu"}
    check_versions(here, here | {"torch": "2.13.0+cu130"})
    for name in ("torch", "transformers", "peft"):
        with pytest.raises(fedray.RunError, match=f"a node has {name} 0.1,"):
            check_versions(here, here | {name: "0.1"})
    without_peft = {name: version for name, version in here.items() if name != "peft"}
    with pytest.raises(fedray.RunError, match="a node has no peft"):
        check_versions(here, without_peft)
    assert "transformers" not in versions(set_up(tiny()))


def test_a_full_gpu_names_its_setting():
    assert "resources.gpus_per_actor" in advice(torch.OutOfMemoryError("CUDA out of memory"))


@pytest.mark.parametrize(
    "asked", [{"actors": 5}, {"threads_per_actor": 8}, {"actors": 3, "gpus_per_actor": 0.4}]
)
def test_more_resources_than_exist_are_refused(asked):
    with pytest.raises(fedray.InputError, match=r"has 4 core\(s\) and 1 GPU"):
        fit(Resources(**asked), Capacity([Machine(cores=4, gpus=1)]), calls_at_once=10)


def test_resources_default_to_what_is_there():
    resources = fit(Resources(), Capacity([Machine(cores=6, gpus=2)]), calls_at_once=10)
    assert (resources.actors, resources.gpus_per_actor) == (6, 0.3333)
