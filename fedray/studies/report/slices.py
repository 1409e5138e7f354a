"""Slices of a segmentation run, with their masks."""

import numpy as np
from matplotlib.colors import ListedColormap
from matplotlib.patches import Patch
from safetensors.numpy import load_file

from fedray.runs.reader import Run
from fedray.studies.report.parts import COLOURS, Part, add_legend, figure_part, new_figure
from fedray.tasks.segmentation.sample_slices import SLICES

PANELS = ("held out", "clean", "poisoned", "purified")
VIEWS = {"images": "image", "labels": "labels", "predicted": "predicted"}


def panels_of(run: Run) -> list[str]:
    stored = load_file(run.path / SLICES) if (run.path / SLICES).exists() else {}
    return [name for name in PANELS if f"{name}.images" in stored]


def slices(run: Run, title: str = "Slices") -> Part:
    stored, names, classes = load_file(run.path / SLICES), panels_of(run), run.data["classes"][1:]
    count = max(len(stored[f"{name}.images"]) for name in names)
    columns = count * len(VIEWS)
    figure, flat = new_figure(0.7 + 10 / columns * len(names), columns, len(names))
    palette = ListedColormap(COLOURS[: len(classes)])
    for panel in flat:
        panel.set(xticks=[], yticks=[], frame_on=False)
    for name, row in zip(names, flat.reshape(len(names), count, len(VIEWS)), strict=True):
        row[0, 0].set_ylabel(name)
        for place, image in enumerate(stored[f"{name}.images"]):
            for panel, (key, heading) in zip(row[place], VIEWS.items(), strict=True):
                panel.imshow(image, cmap="gray", vmin=0, vmax=1, interpolation="none")
                panel.set_title(heading * (name == names[0]))
                if key != "images":
                    mask = np.ma.masked_equal(stored[f"{name}.{key}"][place], 0)
                    limits = {"vmin": 1, "vmax": len(classes), "interpolation": "none"}
                    panel.imshow(mask, cmap=palette, alpha=0.7, **limits)
    add_legend(figure, {name: Patch(color=COLOURS[i]) for i, name in enumerate(classes)})
    note = (
        "Predictions are the final model's. Below the held-out slices are one client's training "
        "slices, with the labels that it trained on: an attacker's, if any poisoned its images."
    )
    return figure_part("slices", title, figure, note)
