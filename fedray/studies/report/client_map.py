"""Clients by rounds: who attacked, and who was rejected by which stage."""

import numpy as np
import pandas as pd
from matplotlib.colors import to_rgb
from matplotlib.patches import Patch

from fedray.runs.reader import Run
from fedray.studies.report.parts import (
    ATTACK,
    Part,
    add_legend,
    figure_part,
    new_figure,
    whole_ticks,
)

MOST_ROWS, MOST_COLUMNS = 100, 250
HONEST = "#cfd5de"
FALSE_POSITIVES = ["#e8b339", "#b9862b", "#f3dc8a", "#8c6d31"]
TRUE_POSITIVES = ["#0072b2", "#009e73", "#6a51a3", "#56b4e9"]


def client_map(run: Run) -> Part:
    updates, clients = run.updates, run.clients
    outcomes, colours = _outcomes(updates)
    is_attacker = clients["attacker_group"].notna()
    groups = {
        "attackers": clients["client"][is_attacker],
        "honest": clients["client"][~is_attacker],
    }
    groups = {name: members for name, members in groups.items() if len(members)}
    heights = [max(0.25, len(members) / len(clients)) for members in groups.values()]
    figure, panels = new_figure(
        min(5.0, 2.0 + len(clients) / 16), rows=len(groups), sharex=True, height_ratios=heights
    )

    rounds = int(updates["round"].max())
    columns, merged = min(rounds, MOST_COLUMNS), rounds > MOST_COLUMNS
    palette = np.array([(1.0, 1.0, 1.0), *map(to_rgb, colours.values())])
    for panel, height, (name, members) in zip(panels, heights, groups.items(), strict=True):
        rows = min(len(members), int(MOST_ROWS * height))
        merged = merged or rows < len(members)
        places = pd.Index(members).get_indexer(pd.Index(updates["client"]))
        in_group = places >= 0
        column = (updates["round"].to_numpy()[in_group] - 1) * columns // rounds
        cells = np.zeros((rows, columns), dtype=int)
        np.maximum.at(cells, (places[in_group] * rows // len(members), column), outcomes[in_group])
        extent = (0.5, rounds + 0.5, len(members) - 0.5, -0.5)
        panel.imshow(palette[cells], aspect="auto", interpolation="nearest", extent=extent)
        ticks = np.unique(np.linspace(0, len(members) - 1, 2 + int(8 * height)).round().astype(int))
        panel.set_yticks(ticks, members.iloc[ticks])
        panel.set_ylabel(name)
    panels[-1].set_xlabel("round of arrival")
    whole_ticks(panels[-1])
    add_legend(figure, {label: Patch(color=colour) for label, colour in colours.items()})
    note = "A row is a client, by its id; white means that nothing arrived."
    if merged:
        note = (
            "A cell covers several clients or rounds, and shows the outcome among them that "
            "comes last in the legend. The table of updates has the counts."
        )
    return figure_part("clients", "Who attacked, and who was rejected", figure, note)


def _outcomes(updates: pd.DataFrame) -> tuple[np.ndarray, dict[str, str]]:
    """Each update's outcome, counted from 1 in order of severity, and the colour of each."""
    attacked, stages = updates["attack"].notna(), updates["rejected_by"]
    names = list(enumerate(stages.dropna().unique()))
    kinds = [("honest, not rejected", HONEST, ~attacked & stages.isna())]
    for who, palette, mask in (
        ("honest", FALSE_POSITIVES, ~attacked),
        ("attacked", TRUE_POSITIVES, attacked),
    ):
        kinds += [
            (f"{who}, rejected by {name}", palette[index % len(palette)], mask & (stages == name))
            for index, name in names
        ]
    kinds.append(("attacked, not rejected", ATTACK, attacked & stages.isna()))
    present = [kind for kind in kinds if kind[2].any()]
    outcomes = np.select([mask.to_numpy() for *_, mask in present], range(1, len(present) + 1))
    return outcomes, {label: colour for label, colour, _ in present}
