"""The files in deploy/."""

import gzip
import runpy
import subprocess
import sys

import jsonschema
import pytest
import yaml
from support import shared
from support.monitoring import DEPLOY
from typer.testing import CliRunner

import fedray
from fedray import cli


def test_the_dashboards_are_current():
    for name, content in runpy.run_path(DEPLOY / "grafana/build.py")["dashboards"]().items():
        assert (DEPLOY / "grafana/dashboards" / name).read_text() == content, "make dashboards"


def test_the_compose_file_fits_its_schema_and_stays_on_loopback():
    check = [sys.executable, "-m", "check_jsonschema", "--builtin-schema", "vendor.compose-spec"]
    subprocess.run([*check, DEPLOY / "compose.yaml"], check=True)
    services = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"]
    settings = services["grafana"]["environment"]
    assert settings["GF_SECURITY_ADMIN_PASSWORD"].startswith("${GRAFANA_PASSWORD:?")
    assert settings["GF_SERVER_HTTP_ADDR"] == "127.0.0.1"
    assert "--web.listen-address=127.0.0.1:9090" in services["prometheus"]["command"]
    mounts = [volume.split(":")[0] for one in services.values() for volume in one["volumes"]]
    assert all((DEPLOY / mount).is_dir() for mount in mounts if mount.startswith("."))


def closed(schema):
    """Kubernetes drops unknown keys, so a schema as it stands would pass a misspelt one."""
    if not isinstance(schema, dict):
        return schema
    strict = {"additionalProperties": False} if "properties" in schema and "type" in schema else {}
    return strict | {key: closed(value) for key, value in schema.items()}


def test_the_rayjob_fits_kuberays_schema_and_the_podmonitor_finds_its_port(monkeypatch):
    definition = gzip.decompress(shared("../reference/kuberay-rayjobs-crd.yaml.gz").read_bytes())
    versions = yaml.load(definition, yaml.CSafeLoader)["spec"]["versions"]
    [schema] = [closed(one["schema"]["openAPIV3Schema"]) for one in versions if one["name"] == "v1"]
    job = yaml.safe_load((DEPLOY / "kuberay/rayjob.yaml").read_text())
    jsonschema.validate(job, schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(job | {"spec": job["spec"] | {"entrypont": ""}}, schema)

    asked = {}
    monkeypatch.setattr(fedray, "sweep", lambda *_, **options: asked.update(options), raising=False)
    CliRunner().invoke(cli.app, job["spec"]["entrypoint"].split()[1:])
    head = job["spec"]["rayClusterSpec"]["headGroupSpec"]["template"]
    monitor = yaml.safe_load((DEPLOY / "kuberay/podmonitor.yaml").read_text())["spec"]
    ports = {port["name"]: port["containerPort"] for port in head["spec"]["containers"][0]["ports"]}
    assert monitor["selector"]["matchLabels"] == head["metadata"]["labels"]
    assert ports[monitor["podMetricsEndpoints"][0]["port"]] == asked["metrics_port"]
