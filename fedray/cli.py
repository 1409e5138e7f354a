"""The `fedray` command. Exit codes: 0 done, 2 bad input, 1 anything else."""

import gc
import json
import signal
import sys
import textwrap
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import fedray
from fedray.monitor.address import LOOPBACK

if TYPE_CHECKING:
    from fedray.runs.reader import Run
    from fedray.studies.audit.stored import Audit, Leaderboard
    from fedray.studies.study import Study

app = typer.Typer(
    help="Simulate asynchronous federated learning under attack.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

ScenarioName = Annotated[
    str, typer.Argument(metavar="SCENARIO", help="A YAML file or a bundled name, as `quickstart`.")
]
Stored = Annotated[Path, typer.Argument(metavar="DIR", help="The folder of a run or a study.")]
Out = Annotated[
    Path | None, typer.Option(metavar="DIR", help="A new or empty folder. Default: runs/NAME.")
]
Growing = Annotated[
    Path | None,
    typer.Option(
        "--out", metavar="DIR", help="A new folder, or one to add to. Default: runs/NAME."
    ),
]
Changes = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Change a key, as in train.lr=0.1."),
]
Plugins = Annotated[
    list[Path] | None, typer.Option("--plugin", metavar="FILE", help="Include this file's kinds.")
]
Address = Annotated[
    str | None,
    typer.Option(metavar="RAY", help="HOST:PORT or `auto`. Default: start a private Ray here."),
]
InProcess = Annotated[
    bool, typer.Option("--in-process", help="Run without Ray, for debugging. Same result.")
]
Port = Annotated[int | None, typer.Option(min=1, max=65535, help="Serve Prometheus metrics.")]
Host = Annotated[
    str, typer.Option(metavar="IP", help="Where metrics listen. They have no password.")
]


def _run_options(
    address: str | None, in_process: bool, port: int | None, host: str
) -> dict[str, Any]:
    metrics = {"metrics_port": port, "metrics_host": host}
    return {"address": address, "in_process": in_process, "progress": True, **metrics}


@app.command()
def run(
    scenario: ScenarioName,
    out: Out = None,
    changes: Changes = None,
    address: Address = None,
    in_process: InProcess = False,
    metrics_port: Port = None,
    metrics_host: Host = LOOPBACK,
) -> None:
    """Run a scenario."""
    options = _run_options(address, in_process, metrics_port, metrics_host)
    _print_outcome(fedray.run(scenario, out, changes=changes or [], **options))


@app.command()
def sweep(
    study: ScenarioName,
    out: Growing = None,
    changes: Changes = None,
    share: Annotated[bool, typer.Option(help="Compute rounds that cells share once.")] = True,
    address: Address = None,
    in_process: InProcess = False,
    metrics_port: Port = None,
    metrics_host: Host = LOOPBACK,
) -> None:
    """Run every cell of a scenario's `sweep`."""
    options = _run_options(address, in_process, metrics_port, metrics_host)
    _print_outcome(fedray.sweep(study, out, changes=changes or [], share=share, **options))


@app.command()
def search(
    study: ScenarioName,
    out: Growing = None,
    changes: Changes = None,
    address: Address = None,
    in_process: InProcess = False,
    metrics_port: Port = None,
    metrics_host: Host = LOOPBACK,
) -> None:
    """Find the attack that breaks a defense, or the defense that resists an attack best."""
    options = _run_options(address, in_process, metrics_port, metrics_host)
    _print_outcome(fedray.search(study, out, changes=changes or [], **options))


@app.command()
def audit(
    scenario: ScenarioName,
    out: Growing = None,
    changes: Changes = None,
    address: Address = None,
    in_process: InProcess = False,
    metrics_port: Port = None,
    metrics_host: Host = LOOPBACK,
) -> None:
    """Run the standard suite of attacks against the scenario's defense."""
    options = _run_options(address, in_process, metrics_port, metrics_host)
    _print_outcome(fedray.audit(scenario, out, changes=changes or [], **options))


@app.command()
def leaderboard(
    defense: Annotated[
        str | None, typer.Argument(help="A chain to add, as `mine` or `[clip, median]`.")
    ] = None,
    out: Growing = None,
    name: Annotated[str | None, typer.Option(help="Its name in the table.")] = None,
    plugins: Plugins = None,
    address: Address = None,
    in_process: InProcess = False,
) -> None:
    """Show the bundled leaderboard, with your own defense audited beside the others."""
    board = fedray.leaderboard(
        defense,
        out,
        name=name,
        plugins=plugins or [],
        address=address,
        in_process=in_process,
        progress=True,
    )
    _print_outcome(board)


@app.command()
def resume(
    folder: Stored,
    changes: Annotated[
        list[str] | None, typer.Option("--set", metavar="rounds=N", help="Extend it to N rounds.")
    ] = None,
    changed_plugins: Annotated[
        bool, typer.Option("--changed-plugins", help="Go on with mended plugins. Not repeatable.")
    ] = False,
    address: Address = None,
    in_process: InProcess = False,
    metrics_port: Port = None,
    metrics_host: Host = LOOPBACK,
) -> None:
    """Continue a run, a study, a search or an audit from its checkpoints."""
    options = _run_options(address, in_process, metrics_port, metrics_host)
    options |= {"changes": changes or [], "changed_plugins": changed_plugins}
    _print_outcome(fedray.resume(folder, **options))


def _print_outcome(stored: "Run | Study | Audit | Leaderboard") -> None:
    from fedray.monitor.summary import summarise
    from fedray.runs.reader import Run
    from fedray.studies.overview import summarise_study
    from fedray.studies.search.stored import Search, summarise_search
    from fedray.studies.study import Study

    if isinstance(stored, Search):
        print(summarise_search(stored))
    elif isinstance(stored, Study):
        print(summarise_study(stored))
    else:
        print(summarise(stored) if isinstance(stored, Run) else stored)
    if not stored.complete:
        raise fedray.RunError(
            "some runs failed: see their error.txt. `fedray resume` retries them."
        )


@app.command()
def report(
    folders: Annotated[list[Path], typer.Argument(metavar="DIR...", help="Runs and studies.")],
    out: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Default: DIR/report.html, or comparison.html."),
    ] = None,
    interval: Annotated[
        bool, typer.Option("--interval", help="Show 95% intervals, not standard deviations.")
    ] = False,
    target: Annotated[
        float | None, typer.Option(help="The accuracy, as a fraction, to measure times to.")
    ] = None,
) -> None:
    """Write a report, and its figures and tables into a folder of the same name."""
    print(fedray.report(folders, out, spread="interval" if interval else "std", target=target))


@app.command()
def export(folder: Stored) -> None:
    """Write DIR/metrics.om, with which Prometheus can backfill a run that it missed."""
    print(fedray.export(folder))


@app.command()
def detector(
    folder: Stored, out: Annotated[Path, typer.Option(metavar="FILE", help="A new file.")]
) -> None:
    """Train k-FedShield's detector on the loss curves of the shadow runs in DIR."""
    print(fedray.train_detector(folder, out))


@app.command()
def check(
    scenario: ScenarioName,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="A study's folder, to count the new cells.")
    ] = None,
    changes: Changes = None,
    address: Address = None,
    timed: Annotated[bool, typer.Option(help="Time a few steps, to estimate the cost.")] = True,
) -> None:
    """Validate a scenario and print its plan, without starting Ray."""
    print(fedray.check(scenario, out, changes=changes or [], address=address, timed=timed))


@app.command("list")
def list_(
    topic: Annotated[
        str | None, typer.Argument(help="defenses, attacks, scenarios, data, protocols ...")
    ] = None,
    plugins: Plugins = None,
) -> None:
    """Show what exists; with a topic, each one's parameters too."""
    from fedray.config import catalog, validation

    validation.use_plugins(plugins or [])
    if topic is None:
        for name in catalog.topics():
            print(_wrapped(f"{name}: {', '.join(item.name for item in catalog.items(name))}", 0))
        return
    for item in catalog.items(topic):
        print(f"{item.name}\n{textwrap.indent(item.text, '    ')}")
        for parameter in item.parameters:
            print(_wrapped(f"{parameter.name}: {parameter.default}  {parameter.meaning}", 6))
        print()


def _wrapped(text: str, indent: int) -> str:
    first, later = " " * indent, " " * (indent + 4)
    return textwrap.fill(
        text, 100, initial_indent=first, subsequent_indent=later, break_on_hyphens=False
    )


@app.command()
def schema(plugins: Plugins = None) -> None:
    """Print the JSON Schema of a scenario, for editors."""
    from fedray.config.catalog import json_schema
    from fedray.config.validation import use_plugins

    use_plugins(plugins or [])
    print(json.dumps(json_schema(), indent=2))


def main() -> None:
    gc.set_threshold(100_000)  # Collecting all the time makes importing torch half as slow again.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        app(prog_name="fedray")
    except (fedray.InputError, fedray.RunError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, fedray.InputError) else 1)
    except SystemExit as stop:
        if stop.code in (130, signal.SIGTERM):
            print("Stopped. `fedray resume DIR` continues a run.", file=sys.stderr)
            sys.exit(1)
        raise
