"""Nodes that share no disk, each in a network namespace with no route out."""

import json
import secrets
import shutil
from pathlib import Path

import pytest
import three_nodes
from support import in_process, namespaces, tiny
from support.processes import FEDRAY
from support.runs import assert_same
from support.tiny_transformers import save_remote_code, text_scenario

import fedray
from fedray.actors.cluster.connection import LOOPBACK

pytestmark = pytest.mark.skipif(
    not namespaces.can_make_namespaces(), reason="needs root, ip and unshare"
)


def test_a_study_runs_where_its_actors_are_and_outlives_a_node(tmp_path):
    with namespaces.cluster(three_nodes.CORES, tmp_path) as nodes:
        calm, share, cut = three_nodes.compare(tmp_path, nodes, cells=6, job_seconds=0.05)
    assert share < 0.1
    for run in calm.runs:
        assert {actor["node"] for actor in run.summary["actors"]} == {run.summary["server_node"]}
    assert [len({r.summary["server_node"] for r in study.runs}) for study in (calm, cut)] == [3, 2]
    for run, other in zip(calm.runs, cut.runs, strict=True):
        assert_same(run, other)


def test_a_model_with_code_of_its_own_runs_on_a_node_that_never_saw_it(tmp_path, zoo):
    project = shutil.copytree(zoo, tmp_path / "project")
    save_remote_code(project / "gpt2")
    scenario = text_scenario(project, model={"trust_remote_code": True})
    Path("run.yaml").write_text(json.dumps(scenario, default=str))
    Path("study.yaml").write_text(json.dumps(scenario | {"sweep": {"seed": [0]}}, default=str))
    with namespaces.cluster([0, 1], tmp_path) as (head, _):
        # In a run the server is on the head. In a study it has to load the model elsewhere too.
        for words in (["run", "run.yaml", "--out", "run"], ["sweep", "study.yaml", "--out", "all"]):
            ended = head.run(*FEDRAY, *words, "--address", namespaces.HEAD)
            assert ended.returncode == 0, ended.stderr
    run, [cell] = fedray.load("run"), fedray.load("all").runs
    assert run.summary["server_node"] != cell.summary["server_node"]
    assert_same(run, cell)


def test_a_job_on_a_bare_head_makes_the_autoscaler_add_what_it_states(tmp_path):
    """`AutoscalingCluster` would stop every Ray on this machine, so its provider is used alone."""
    head_id = "f" * 51 + "00000"
    node_types = {
        "ray.head.default": {"resources": {"CPU": 1}, "max_workers": 0},
        "cpu": {"resources": {"CPU": 2}, "max_workers": 1},
        "gpu": {"resources": {"CPU": 4, "GPU": 1}, "max_workers": 1},
    }
    provider = {"type": "fake_multinode", "use_node_id_as_ip": True, "disable_node_updaters": True}
    provider |= {"disable_launch_config_check": True, "launch_multiple": True}
    config = {
        "cluster_name": "test",
        "max_workers": 2,
        "head_node_type": "ray.head.default",
        "provider": provider | {"head_node_id": head_id},
        "available_node_types": {
            name: one | {"node_config": {}} for name, one in node_types.items()
        },
    }
    config |= {"file_mounts": {}, "cluster_synced_files": [], "docker": {}, "auth": {}}
    config |= {
        "idle_timeout_minutes": 5,
        "worker_setup_commands": [],
        "worker_start_ray_commands": [],
    }
    Path("cluster.json").write_text(json.dumps(config))
    Path("s.yaml").write_text(json.dumps(tiny()))
    variables = LOOPBACK | {"RAY_FAKE_CLUSTER": "1", "AUTOSCALER_UPDATE_INTERVAL_S": "1"}
    variables |= {"RAY_CLOUD_INSTANCE_ID": head_id, "RAY_OVERRIDE_NODE_ID_FOR_TESTING": head_id}
    with namespaces.host(secrets.token_hex(32), **variables) as head:
        head.start_ray("--head", "--num-cpus=1", f"--autoscaling-config={tmp_path}/cluster.json")

        def submit(out, resources):
            # With --working-dir, the provider's nodes would unpack it over each other.
            job = "job", "submit", "--address", "http://127.0.0.1:8265", "--"
            run = "run", tmp_path / "s.yaml", "--out", tmp_path / out, "--set", resources
            ended = head.run(*namespaces.RAY, *job, *FEDRAY, *run)
            assert Path(out).exists(), ended.stdout + ended.stderr
            return ended.stdout

        said = submit("cpus", "resources={actors: 3, device: cpu}")
        assert len(fedray.load("cpus").summary["actors"]) == 3, said
        # The next node has a GPU, which a run takes unasked. It is only declared to Ray.
        assert "can't use it" in submit("gpu", "resources.actors=4")
    assert_same(fedray.load("cpus"), in_process.run(tiny()))
    assert [actor["gpus"] for actor in fedray.load("gpu").summary["actors"]] == [["0"]] * 4
