"""A study's outcome in words."""

from fedray.monitor.summary import is_share
from fedray.runs import files
from fedray.runs.figures import LAST_MEAN
from fedray.studies.layout import legend, metric_table
from fedray.studies.study import Study
from fedray.studies.tables import to_text

DETAILS = ("detection_", "client_", "per_client_", "worst_", "dice_", "surrogate_", "validation_")


def headline_metrics(study: Study) -> list[str]:
    own = {name for cell in study.cells for name in cell["scenario"]["evaluate"].get("metrics", {})}
    names = [name for name in study.metrics if not name.endswith(LAST_MEAN)]
    shares = [name for name in names if is_share(name) and not name.startswith(DETAILS)]
    return shares + [n for n in names if n in ("r2", "rmse", "mae", *own) and n not in shares]


def summarise_study(study: Study) -> str:
    counts = study.results["status"].value_counts()
    parts = [f"{study.name}: " + ", ".join(f"{count} {status}" for status, count in counts.items())]
    if study.stored.get("repeatable") is False:
        parts[0] += "\nIt is not repeatable: a plugin changed while some cells were still to run."
    for place, metric in enumerate(headline_metrics(study)):
        title = metric.replace("_", " ")
        parts.append(f"{title}\n{to_text(metric_table(study, metric))}")
        if not place and metric + LAST_MEAN in study.metrics:
            table = to_text(metric_table(study, metric + LAST_MEAN))
            parts.append(f"{title}, the mean of the last evaluations\n{table}")
    return "\n\n".join([*parts, f"{legend(study)}\nEvery run is in {study.path / files.RESULTS}"])
