"""Whole runs through real Ray, which stays up from one test to the next."""

import pytest
from support import simulate, tiny
from support.processes import descendants
from support.runs import EVENTFUL, assert_same, stop_after, watched

import fedray


@pytest.mark.parametrize("actors", [1, 2])
def test_the_stored_scenario_repeats_the_run_on_any_number_of_actors(undisturbed, actors):
    again = fedray.run(undisturbed.path / "scenario.yaml", changes=[f"resources.actors={actors}"])
    assert len(again.summary["actors"]) == actors
    assert_same(again, undisturbed)


def test_large_payloads_go_through_the_object_store_unchanged():
    scenario = tiny(model={"hidden": [1100, 1100]}, protocol={"kind": "fedbuff", "buffer": 3})
    assert fedray.run(scenario).final == simulate(scenario).final


def test_a_killed_client_actor_changes_nothing(undisturbed):
    killed = []

    def kill_one(progress):
        if not killed and progress.rounds[-1]["round"] > 20:
            killed.append(descendants("ClientActor")[0])
            killed[0].kill()

    watched(EVENTFUL, kill_one)
    assert killed
    assert_same(fedray.load("out"), undisturbed)


def test_clients_own_models_survive_a_killed_actor_and_a_resume():
    scenario = tiny(rounds=30, exchange="logits", protocol={"kind": "fedbuff", "buffer": 4})
    scenario |= {"checkpoint": {"every": 5}, "evaluate": {"every": 10}}

    def disturb(progress):
        if progress.rounds[-1]["round"] == 5:
            descendants("ClientActor")[0].kill()
        stop_after(15)(progress)

    with pytest.raises(KeyboardInterrupt):
        watched(scenario, disturb)
    assert_same(fedray.resume("out"), fedray.run(scenario, changes=["resources.actors=1"]))


def test_a_killed_server_fails_the_run_and_resume_finishes_it(undisturbed):
    def kill_server(_):
        for server in descendants("ParameterServer"):
            server.kill()

    with pytest.raises(fedray.RunError, match="can be resumed"):
        watched(EVENTFUL, kill_server)
    assert fedray.load("out").status == "failed"
    assert_same(fedray.resume("out"), undisturbed)
