"""The copies of a run's plugins in its folder."""

from collections.abc import Sequence
from pathlib import Path

from fedray.core.plugin_files import Plugin
from fedray.runs import files


def write_copies(folder: Path, plugins: Sequence[Plugin]) -> None:
    """A plugin of one file is `N-name.py`, and one of several is a folder of that name."""
    for index, plugin in enumerate(plugins):
        own = folder / files.PLUGINS / f"{index}-{Path(plugin.path).name}"
        for name, source in plugin.files.items():
            copy = own if len(plugin.files) == 1 else own.with_suffix("") / name
            copy.parent.mkdir(parents=True, exist_ok=True)
            files.write_text(copy, source)


def set_aside(folder: Path, last_round: int) -> None:
    """Keep the copies that the rounds so far were computed with."""
    earlier = folder / f"{files.PLUGINS}-to-round-{last_round}"
    if (folder / files.PLUGINS).exists() and not earlier.exists():
        (folder / files.PLUGINS).rename(earlier)
