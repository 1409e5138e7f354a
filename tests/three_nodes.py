"""A study on three nodes with no shared disk: how busy they are, what the head's link carries, and
whether the results hold when a node is cut off. It needs root.

    python tests/three_nodes.py

Its jobs sleep in place of a card, and upload 5 MB each. A test runs it at a smaller size.
"""

import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from support import ROOT
from support.namespaces import HEAD, cluster
from support.processes import FEDRAY, wait_for

import fedray
from fedray.runs.files import TELEMETRY, read_lines

CORES = (2, 2, 2)
CLIENT_ROWS, TEST_ROWS = 100, 300


def write_study(project, cells, rounds, job_seconds):
    shutil.copy(ROOT / "benchmarks/sleeping_plugin.py", project)
    rows = 10 * CLIENT_ROWS + TEST_ROWS
    study = {
        "plugins": ["sleeping_plugin.py"],
        "rounds": rounds,
        "data": {"kind": "blobs", "rows": rows, "test_fraction": TEST_ROWS / rows},
        "model": {"kind": "sleeper", "row_seconds": job_seconds / CLIENT_ROWS, "unused": 1_250_000},
        "clients": {"count": 10},
        "train": {"batch_size": CLIENT_ROWS},
        "sweep": {"seed": list(range(cells))},
    }
    (project / "study.yaml").write_text(json.dumps(study))


def sweep(head, project, name, meanwhile=lambda process: None):
    words = "sweep", project / "study.yaml", "--out", project / name, "--address", HEAD
    with head.start(*FEDRAY, *words, stdout=subprocess.DEVNULL) as process:
        try:
            meanwhile(process)
            assert process.wait(600) == 0
        finally:
            process.kill()
    return fedray.load(project / name)


def busy_share(study, job_seconds):
    """The sleep that the runs call for, over all cores' time from the first job to the last."""
    marks = [mark for run in study.runs for mark in read_lines(run.path / TELEMETRY)]
    began = min(mark["time"] - sum(mark["seconds"].values()) for mark in marks)
    evaluation = TEST_ROWS / CLIENT_ROWS / 3
    jobs = sum(run.summary["updates"] + evaluation * run.summary["rounds"] for run in study.runs)
    return jobs * job_seconds / sum(CORES) / (max(mark["time"] for mark in marks) - began)


def compare(project, nodes, cells=12, rounds=8, job_seconds=0.25):
    """The undisturbed study, the share of its uploads' bytes on the head's link, and the study in
    which the last node is cut off.
    """
    write_study(project, cells, rounds, job_seconds)
    head, before = nodes[0], nodes[0].link_bytes()
    calm = sweep(head, project, "calm")
    share = (head.link_bytes() - before) / sum(run.summary["bytes_up"] for run in calm.runs)

    def cut_off(process):
        def under_way():
            return sum(bool(log.stat().st_size) for log in project.glob("cut/**/rounds.jsonl"))

        wait_for(lambda: under_way() >= sum(CORES), process)
        nodes[-1].cut_off()

    return calm, share, sweep(head, project, "cut", cut_off)


def main():
    with tempfile.TemporaryDirectory() as folder, cluster(CORES, folder) as nodes:
        calm, share, cut = compare(Path(folder), nodes)
        pairs = zip(calm.runs, cut.runs, strict=True)
        equal = sum(
            one.summary["model_sha256"] == other.summary["model_sha256"]
            and one.rounds.equals(other.rounds)
            and one.updates.equals(other.updates)
            for one, other in pairs
        )
        print(f"{busy_share(calm, 0.25):.0%} busy")
        print(f"the head's link carried {share:.1%} of the uploaded bytes")
        print(f"after a node was cut off, {equal} of {len(calm.runs)} have the same model and logs")
        sys.exit(equal < len(calm.runs))


if __name__ == "__main__":
    main()
