"""Going on with a stored run: refusing edits of its scenario, and giving it more rounds.

A finished run keeps the checkpoint from before its last round. That round is computed again, as
only a last round is always evaluated, and so the logs too are those of the longer run.
"""

import shutil
import sys
from functools import partial
from pathlib import Path

from fedray.config.defaults import SURROGATE_ROUNDS
from fedray.config.scenario import Scenario
from fedray.config.setup import Setup
from fedray.config.writing import stored_in, to_yaml
from fedray.core.errors import InputError
from fedray.core.settings import updated
from fedray.runs import files
from fedray.runs.key import RunKey, check_same_run, run_key
from fedray.runs.reader import Run
from fedray.runs.writer import RunWriter

EARLIER_RELEASE = (
    "an earlier release computed {}. It rounded differently, so its rounds can't be mixed with "
    "new ones. Run it anew into another folder; `fedray report OLD NEW` compares the two."
)


def obstacle(scenario: Scenario, planned: int) -> str | None:
    """Why a run of `planned` rounds is not the beginning of this longer one, if it is not."""
    for key, train in scenario.trains().items():
        # Two steps show a rate that changes within a job.
        scales = partial(train.decay.scales, steps=2)
        if any(scales(done, planned) != scales(done, scenario.rounds) for done in range(planned)):
            where = ".".join(map(str, key))
            return f"the {train.decay.kind} decay of `{where}` was spread over {planned:,} rounds"
    for group in scenario.attackers:
        for entry in group.schedule:
            is_open = entry.time is None and entry.rounds.last is None
            if entry.ramp and is_open and entry.rounds.first < planned:
                return (
                    f"the ramp of {group.name} has an open window, so it ended in round {planned}"
                )
    if scenario.surrogate and not scenario.needs_surrogate(planned):
        return "no attack needed a surrogate so far, so its settings were not stored"
    if scenario.surrogate and scenario.surrogate.rounds == planned < SURROGATE_ROUNDS:
        return f"by default the surrogate of so short a run trains for its {planned} rounds"
    return None


def check_extension(scenario: Scenario, planned: int) -> None:
    if scenario.rounds < planned:
        raise InputError(f"it has {planned:,} rounds, and can only get more.")
    if scenario.rounds > planned and (reason := obstacle(scenario, planned)):
        raise InputError(
            f"it can't be extended to {scenario.rounds:,} rounds: {reason}. A run of that length "
            "differs from the start, so run it into a new folder."
        )


def can_continue(folder: Path) -> bool:
    return (folder / files.STATE).exists() and (folder / files.JOURNAL).exists()


def is_as_stored(run: Run, rounds: int | None) -> bool:
    """A quick test, without the run's data, that neither an edit nor `rounds` asks for more."""
    if run.key is None:
        written = run.scenario["rounds"]
        planned = run.summary["rounds"] if run.status == "finished" else written
        return bool(planned == (rounds or written))
    unedited = files.digest(run.path / files.SCENARIO) == run.summary["scenario_sha256"]
    return unedited and rounds in (None, run.key.rounds)


def reopen(run: Run, setup: Setup, changed_plugins: bool) -> None:
    """Check the run against `setup`, and mark it as unfinished if that has more rounds."""
    if run.key is None:
        if run.complete:
            raise InputError(EARLIER_RELEASE.format(run.path))
        RunWriter(run.path, setup).describe()
        return
    planned, key = run.key.rounds, run_key(setup)
    check_extension(setup.scenario, planned)
    # A run that has ended and stays so needs only its scenario, as does one that starts over.
    goes_on = key.rounds > planned if run.complete else (run.path / files.STATE).exists()
    stored = run.key if goes_on else key._replace(scenario=run.key.scenario)
    check_same_run(stored, key, run.path / files.SCENARIO, changed_plugins)
    if key.rounds == planned:
        return
    root = run.path.parents[1]
    if run.path.parent.name == files.PRETRAINED or files.index_in(root):
        raise InputError(f"this run is a part of {root}. Extend that instead.")
    if run.complete:
        _keep_result(run, setup, run.key)
    RunWriter(run.path, setup).describe()


def _keep_result(run: Run, setup: Setup, key: RunKey) -> None:
    kept = run.path / files.EARLIER / f"round-{key.rounds}"
    kept.mkdir(parents=True, exist_ok=True)
    for name in (files.SUMMARY, files.MODEL):
        shutil.copyfile(run.path / name, kept / name)
    shorter = updated(setup.scenario, rounds=key.rounds)
    files.write_text(kept / files.SCENARIO, to_yaml(stored_in(kept, shorter)))
    if key.rounds > 1 and not can_continue(run.path):
        print("warning: it kept no checkpoint, so it starts from round 1.", file=sys.stderr)
