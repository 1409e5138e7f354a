"""Plugins' state and feedback pass through real actors unchanged."""

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support import attackers, in_process, simulate, tiny
from support.plugins import stateful_plugin
from support.runs import assert_same

import fedray


@st.composite
def studies(draw):
    protocol = draw(
        st.sampled_from([{"kind": "sync", "per_round": 6}, {"kind": "fedbuff", "buffer": 5}])
    )
    stages = draw(st.lists(st.sampled_from(["history", "tally"]), unique=True))
    stages += draw(st.sampled_from([["multi_krum"], ["median"], ["foolsgold"], []]))
    early = attackers("drift", {"ids": [0, 1]}, {"train": {"optimizer": "adam"}}, every=2)
    late = attackers("sign_flip", {"ids": [2]}, rounds=f"{draw(st.integers(2, 6))}-")
    return tiny(
        seed=draw(st.integers(0, 1000)),
        rounds=8,
        model="listener",
        clients={"count": 10, "drop_rate": draw(st.sampled_from([0, 0.3]))},
        train={"keep_optimizer": draw(st.booleans()), "momentum": 0.5, "max_steps": 2},
        protocol=protocol,
        defense=[*stages, "hint"],
        sweep={"attackers": {"early": [*early, late[0] | {"schedule": []}], "both": early + late}},
    )


@settings(max_examples=12, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(studies(), st.integers(1, 5))
def test_stateful_plugins_give_the_same_bits_straight_resumed_and_forked(study, restart_every):
    study = study | {"plugins": [stateful_plugin()]}
    scenario = study | {"sweep": None, "attackers": study["sweep"]["attackers"]["both"]}
    straight = simulate(scenario)
    resumed = simulate(scenario, actors=2, restart_every=restart_every)
    assert (resumed.bits, resumed.final) == (straight.bits, straight.final)
    forked = fedray.sweep(study).runs[1]
    assert forked.summary["shared_rounds"] > 0 and forked.final == straight.final
    assert forked.updates.norm.tolist() == straight.updates.norm.tolist()


def test_a_tensor_in_the_feedback_reaches_real_actors():
    scenario = tiny(plugins=[stateful_plugin()], model="listener", defense=["hint"])
    log = simulate(scenario).simulation.workers.log
    assert any(upload.report["echo"][1].any() for upload in log)
    assert_same(fedray.run(scenario, changes=["resources.actors=2"]), in_process.run(scenario))
