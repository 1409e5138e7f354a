"""Time an update and memory with 10,000 and 1,000,000 clients: 1,000 in flight, 2,000 rounds."""

import json
import tempfile
from pathlib import Path

from sides import print_table, run_fedray
from workloads import teacher_table

ROWS_EACH, INPUTS = 2, 8


def measure(clients):
    with tempfile.TemporaryDirectory() as folder:
        scenario = {
            "rounds": 2000,
            "data": teacher_table(Path(folder), clients * ROWS_EACH, INPUTS, ROWS_EACH),
            "clients": {"count": clients},
            "protocol": {"kind": "fedbuff", "concurrency": 1000, "buffer": 50},
            "evaluate": {"every": 100},
        }
        Path(folder, "scenario.yaml").write_text(json.dumps(scenario))
        figures = run_fedray(Path(folder, "scenario.yaml"), memory=True)

    def memory_at(round_):
        moment = next(line["time"] for line in figures["telemetry"] if line["round"] >= round_)
        return f"{max(gb for at, gb in figures['samples'] if moment - 1.5 < at <= moment):.2f}"

    each = f"{1e6 / figures['rate']:.0f}"
    return [f"{clients:,}", each, f"{figures['memory']:.2f}", memory_at(400), memory_at(2000)]


if __name__ == "__main__":
    header = [
        "Clients",
        "Microseconds an update",
        "Peak GB",
        "GB at round 400",
        "GB at round 2,000",
    ]
    print_table(header, map(measure, (10_000, 1_000_000)))
