"""A search's folder. Once the search has ended, it is the study that re-measures the winners."""

from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from fedray.core.errors import InputError
from fedray.runs import files
from fedray.studies.grid import caption
from fedray.studies.overview import summarise_study
from fedray.studies.study import Study


class Search(Study):
    """`results` and `summary` are on test rows and fresh seeds; `trials` is on validation rows."""

    def __init__(self, path: Path) -> None:
        self.search = files.read_versioned(path / files.SEARCH)
        if not (path / files.STUDY).exists():
            raise InputError(
                f"the search in {path} has no result yet. Resume it, or see trials.csv."
            )
        super().__init__(path)
        self.winners: list[dict[str, Any]] = self.search["winners"]

    @cached_property
    def trials(self) -> pd.DataFrame:
        trials = pd.DataFrame(self.search["trials"])
        figures = ("validation_value", "validation_clean_loss", "race_value", "race_clean_loss")
        return trials.astype({name: float for name in figures if name in trials})

    def verdict(self, winner: dict[str, Any]) -> str:
        if winner["searched"] is None:
            states = set(rows_of_winner(self.trials, winner)["state"]) - {"refused", "failed"}
            if states == {"never_attacked"}:
                return "the attack never acted in any trial"
            return "no trial kept the constraints"
        if winner["mode"] == "attack":
            return str(winner["searched"])
        clean = rows_of_winner(self.results, winner).query("attack == 'none'")
        means = (
            clean.reindex(columns=["defense", winner["clean_metric"]])
            .groupby("defense")
            .mean(skipna=False)
        )
        loss = means.iloc[:, 0]["none"] - means.iloc[:, 0]["searched"]
        side = "within" if loss <= winner["max_loss"] else "beyond"
        return (
            f"{winner['searched']}. On fresh seeds it costs {100 * loss:z.2f} points of clean "
            f"{winner['clean_metric']}, {side} the limit of {100 * winner['max_loss']:g}"
        )


def rows_of_winner(table: pd.DataFrame, winner: dict[str, Any]) -> pd.DataFrame:
    for axis, label in winner["labels"].items():
        table = table[table[axis] == label]
    return table


def summarise_search(search: Search) -> str:
    lines = []
    for winner in search.winners:
        file = winner["file"] and str(search.path / winner["file"])
        heading = caption(winner["labels"]) or "The winner"
        lines.append("\n  ".join(filter(None, [f"{heading}:", search.verdict(winner), file])))
    measured = "Measured anew, on test rows and fresh seeds"
    return "\n\n".join(["\n".join(lines), f"{measured}. {summarise_study(search)}"])
