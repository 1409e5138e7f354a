"""Whole runs through real Ray, which stays up from one test to the next."""

from pathlib import Path

import pytest
from support import attackers, in_process, simulate, tiny
from support.processes import descendants
from support.runs import EVENTFUL, assert_same, stop_after, watched

import fedray

FATAL = """
import os
from fedray.extend import Stage

class Fatal(Stage):
    '''Ends the server's process.'''
    kind: str = "fatal"

    def adjust(self, aggregate, updates, context):
        os._exit(1)
"""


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


def test_a_killed_server_is_started_again_from_its_checkpoint(undisturbed):
    reported = []

    def kill_server_once(progress):
        reported.append(progress.rounds[0]["round"])
        if progress.rounds[-1]["round"] == 90 and reported.count(91) == 0:
            kill_servers(progress)

    watched(EVENTFUL, kill_server_once)
    assert reported.count(1) == 1
    assert_same(fedray.load("out"), undisturbed)


def test_a_server_that_always_dies_fails_the_run(monkeypatch):
    monkeypatch.setattr("fedray.studies.executor.MOST_RESTARTS", 1)
    Path("fatal.py").write_text(FATAL)
    with pytest.raises(fedray.RunError, match=r"(?s)server keeps dying.*can be resumed"):
        fedray.run(tiny(plugins=["fatal.py"], defense=["fatal"], resources={"actors": 1}), "out")
    assert fedray.load("out").status == "failed"


def kill_servers(_):
    for server in descendants("ParameterServer"):
        server.kill()


def test_a_condition_sees_the_latest_evaluation_although_those_run_behind():
    groups = attackers("sign_flip", start_when={"metric": "accuracy", "above": 0.3})
    scenario = tiny(rounds=40, protocol="fedbuff", attackers=groups, train={"lr": 0.5})
    run = fedray.run(scenario)
    assert_same(run, in_process.run(scenario))
    reached = run.rounds["round"][run.rounds["accuracy"] > 0.3].min()
    assert 1 < reached < run.updates.dropna(subset="attack")["dispatched_round"].min()
