"""Writes the dashboards with Grafana's Foundation SDK: `make dashboards`."""

from pathlib import Path

from grafana_foundation_sdk.builders import dashboard, prometheus, stat, timeseries
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models.dashboard import DataSourceRef, VariableRefresh

SOURCE = DataSourceRef(type_val="prometheus", uid="prometheus")
ONE, SOME, SHARE = '{run="$run"}', '{run=~"$run"}', "percentunit"


def panel(builder, title, unit, queries):
    """`queries` maps each legend to its PromQL."""
    builder = builder.title(title).unit(unit).datasource(SOURCE)
    for index, (legend, query) in enumerate(queries.items()):
        target = prometheus.Dataquery().expr(query).legend_format(legend)
        builder = builder.with_target(target.ref_id(chr(ord("A") + index)).range())
    return builder


def curve(title, unit, queries):
    return panel(timeseries.Panel().span(8).height(8).min(0), title, unit, queries)


def figure(title, unit, query):
    return panel(stat.Panel().span(4).height(4), title, unit, {title: query})


def rate(counter, runs=""):
    return f"rate(fedray_{counter}{runs}[$__rate_interval])"


def quantiles(histogram):
    buckets = f"sum by (le) ({rate(f'{histogram}_bucket', ONE)})"
    levels = {"median": 0.5, "95th percentile": 0.95}
    return {name: f"histogram_quantile({level}, {buckets})" for name, level in levels.items()}


def named(*names):
    return {name.replace("_", " "): f"fedray_{name}{ONE}" for name in names}


def board(uid, title, panels, several=None):
    built = dashboard.Dashboard(title).uid(uid).tags(["fedray"]).time("now-15m", "now")
    if several is not None:
        runs = dashboard.QueryVariable("run").datasource(SOURCE).multi(several).include_all(several)
        runs = runs.query("label_values(fedray_round, run)")
        built = built.with_variable(runs.refresh(VariableRefresh.ON_TIME_RANGE_CHANGED))
    for one in panels:
        built = built.with_panel(one)
    return JSONEncoder(sort_keys=True, indent=1).encode(built.refresh("5s").build()) + "\n"


def one_run():
    detection = (f"detection_{name}" for name in ("precision", "recall", "false_positive_rate"))
    return [
        figure("Round", "none", f"fedray_round{ONE}"),
        figure("Done", SHARE, f"fedray_round{ONE} / fedray_planned_rounds{ONE}"),
        figure("Virtual time", "s", f"fedray_virtual_time_seconds{ONE}"),
        figure("Updates", "short", f"fedray_updates_total{ONE}"),
        figure("Attacked updates", "short", f"fedray_attacked_updates_total{ONE}"),
        figure("Epsilon", "none", f"fedray_epsilon{ONE}"),
        curve("Task and attack success", SHARE, named("accuracy", "dice", "backdoor_accuracy")),
        curve("Loss", "none", named("loss")),
        curve("Active attackers", "none", named("active_attackers")),
        curve(
            "Updates by stage",
            "cps",
            {
                "accepted by {{stage}}": rate("accepted_updates_total", ONE),
                "rejected by {{stage}}": rate("rejected_updates_total", ONE),
            },
        ),
        curve("Detection so far", SHARE, named(*detection)),
        curve("Staleness in rounds", "none", quantiles("update_staleness_rounds")),
        curve("Update norm", "none", quantiles("update_norm")),
        curve("Simulated traffic", "Bps", {"{{direction}}": rate("transferred_bytes_total", ONE)}),
        curve("Time by phase", SHARE, {"{{phase}}": rate("phase_seconds_total", ONE)}),
    ]


def several_runs():
    shares = ("accuracy", "dice", "backdoor_accuracy", "detection_recall", "detection_precision")
    units = dict.fromkeys(shares, SHARE) | dict.fromkeys(("loss", "epsilon", "round"), "none")
    return [
        curve(name.replace("_", " ").capitalize(), unit, {"{{run}}": f"fedray_{name}{SOME}"})
        for name, unit in units.items()
    ]


def cluster():
    running = 'and on (run, instance) fedray_run_status{status="running"} == 1'
    by_phase = f"sum by (phase) ({rate('phase_seconds_total')})"
    busy = f"sum({rate('actor_busy_seconds_total')}) / sum({rate('actor_seconds_total')})"
    return [
        curve("Runs", "none", {"{{status}}": "sum by (status) (fedray_run_status)"}),
        curve("Updates a second", "cps", {"all runs": f"sum({rate('updates_total')})"}),
        curve("Servers' time by phase", "none", {"{{phase}}": by_phase}),
        curve("Client actors at work", "none", {"actors": f"sum(fedray_actors {running})"}),
        curve("Actors' busy share", SHARE, {"all runs": busy}),
        curve("Jobs waiting for an actor", "none", {"{{run}}": f"fedray_queued_jobs {running}"}),
        curve("Actor restarts", "none", {"{{run}}": "fedray_actor_restarts_total"}),
        curve("GPU memory", "bytes", {"{{run}}": f"fedray_gpu_memory_bytes {running}"}),
    ]


def dashboards():
    return {
        "run.json": board("fedray-run", "fedray: one run", one_run(), several=False),
        "compare.json": board("fedray-compare", "fedray: compare runs", several_runs(), True),
        "cluster.json": board("fedray-cluster", "fedray: cluster", cluster()),
    }


if __name__ == "__main__":
    for name, content in dashboards().items():
        Path(__file__).with_name("dashboards").joinpath(name).write_text(content)
