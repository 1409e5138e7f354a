"""A real Prometheus against live and stored runs."""

import json
import re
import shutil
import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import urlencode
from urllib.request import urlopen

import pytest
from support import attackers, in_process, set_up, tiny
from support.monitoring import DEPLOY, free_port
from support.phantoms import cardiac_scenario
from support.processes import wait_for

import fedray
from fedray.monitor.exporter import serving
from fedray.runs.writer import RunWriter
from fedray.studies.executor import Executor, Options

needs_prometheus = pytest.mark.skipif(not shutil.which("prometheus"), reason="needs Prometheus")
ATTACKED = tiny(
    name='a "quoted" \\ name',
    rounds=40,
    protocol={"kind": "fedbuff", "buffer": 6},
    backdoor={"kind": "patch", "size": 2},
    attackers=attackers("backdoor", rounds="5-"),
    defense=[{"kind": "staleness_bound", "max": 30}, "multi_krum"],
)


@contextmanager
def prometheus(config):
    Path("prometheus.yml").write_text(config)
    address = f"127.0.0.1:{free_port()}"
    arguments = ["prometheus", "--config.file=prometheus.yml", "--storage.tsdb.path=data"]
    with subprocess.Popen([*arguments, f"--web.listen-address={address}"]) as process:

        def ask(query, **span):
            url = f"http://{address}/api/v1/query{'_range' * bool(span)}"
            with urlopen(f"{url}?{urlencode({'query': query, **span})}") as answer:
                return json.load(answer)["data"]["result"]

        def ready():
            with suppress(OSError):
                return ask("1")

        try:
            wait_for(ready, process)
            yield ask
        finally:
            process.terminate()


def assert_agrees(ask, run):
    def value(query):
        [series] = ask(query.replace("RUN", f"run={json.dumps(run.summary['name'])}"))
        return float(series["value"][1])

    updates, rejected = run.updates, run.updates.rejected_by.value_counts()
    expected = {
        "fedray_round{RUN}": 40,
        'fedray_run_status{RUN, status="finished"}': 1,
        "fedray_accuracy{RUN}": run.final["accuracy"],
        "fedray_backdoor_accuracy{RUN}": run.final["backdoor_accuracy"],
        "fedray_attacked_updates_total{RUN}": updates.attack.count(),
        "fedray_active_attackers{RUN}": updates[updates["round"] == 40]
        .dropna(subset="attack")
        .client.nunique(),
        'fedray_rejected_updates_total{RUN, stage="multi_krum"}': rejected["multi_krum"],
        'fedray_accepted_updates_total{RUN, stage="multi_krum"}': updates.accepted.sum(),
        "fedray_detection_recall{RUN}": run.summary["detection"]["recall"],
        "fedray_update_staleness_rounds_sum{RUN}": updates.staleness.sum(),
        'fedray_update_staleness_rounds_bucket{RUN, le="1.0"}': (updates.staleness <= 1).sum(),
        "fedray_update_norm_sum{RUN}": updates.norm.sum(),
        'fedray_transferred_bytes_total{RUN, direction="up"}': run.summary["bytes_up"],
    }
    assert {query: value(query) for query in expected} == pytest.approx(expected, rel=1e-12)


def dashboard_queries():
    boards = [json.loads(path.read_text()) for path in (DEPLOY / "grafana/dashboards").iterdir()]
    return [
        one["expr"] for board in boards for panel in board["panels"] for one in panel["targets"]
    ]


@needs_prometheus
def test_prometheus_scrapes_live_runs_and_answers_every_dashboard_query(hearts, monkeypatch):
    private = tiny(name="private", protocol={"sampling": "poisson"})
    private["defense"] = ["clip", {"kind": "noise", "sigma": 1, "to": "sum"}]
    scenarios = [ATTACKED, private, cardiac_scenario(hearts, name="hearts")]
    port, began, record = free_port(), time.time(), RunWriter.record
    config = (DEPLOY / "prometheus/prometheus.yml").read_text().replace("9464", str(port))
    shutil.copy(DEPLOY / "prometheus/alerts.yml", ".")

    def scraped_after(moment):
        return any(float(one["value"][1]) > moment for one in ask("timestamp(up) and up == 1"))

    def slowly(writer, progress):
        moment = time.time()
        wait_for(lambda: scraped_after(moment))
        record(writer, progress)

    monkeypatch.setattr(RunWriter, "record", slowly)
    with serving(port) as exporter, prometheus(config.replace(": 2s", ": 200ms")) as ask:
        for index, scenario in enumerate(scenarios):
            folder, setup = Path(str(index)), set_up(scenario)
            RunWriter(folder, setup).create()
            Executor(folder, Options(exporter)).run_alone(setup)
        ended = time.time()
        wait_for(lambda: scraped_after(ended))

        assert_agrees(ask, fedray.load("0"))
        [epsilon] = ask("fedray_epsilon")
        assert float(epsilon["value"][1]) == fedray.load("1").final["epsilon"]
        assert len(dashboard_queries()) > 30
        for query in dashboard_queries():
            names = [json.dumps(scenario["name"]) for scenario in scenarios]
            query = query.replace('=~"$run"', '=~".+"').replace("$__rate_interval", "10s")
            answers = (
                ask(query.replace('"$run"', name), start=began, end=time.time(), step=0.1)
                for name in names
            )
            points = [p for answer in answers for series in answer for _, p in series["values"]]
            assert set(points) - {"NaN"}, query
        with urlopen(f"http://127.0.0.1:{port}/metrics") as page:
            text = page.read()
    subprocess.run(["promtool", "check", "metrics"], input=text, check=True)
    assert not re.search(rb"[{,]client=", text)


@needs_prometheus
def test_a_stored_run_is_backfilled():
    run = in_process.run(ATTACKED | {"checkpoint": {"every": 10}})
    backfill = ["promtool", "tsdb", "create-blocks-from", "openmetrics"]
    subprocess.run([*backfill, fedray.export(run.path), "data"], check=True)
    with prometheus("{}") as ask:
        assert_agrees(ask, run)
        [rounds] = ask("fedray_round[1h]")
    assert {"1", "10", "20", "30", "40"} <= {value for _, value in rounds["values"]}


@needs_prometheus
def test_promtool_accepts_the_configuration_and_the_alerts_fire():
    for arguments in ("check config prometheus.yml", "test rules alerts.test.yml"):
        subprocess.run(["promtool", *arguments.split()], cwd=DEPLOY / "prometheus", check=True)
