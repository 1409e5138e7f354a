"""Building the wheel."""

import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

from support import ROOT

LINKED = ("actors", "policies", "scenarios")


def test_the_wheel_is_whole_even_from_a_clone_without_links():
    for folder in ("fedray", *LINKED):
        shutil.copytree(ROOT / folder, f"src/{folder}", ignore=shutil.ignore_patterns(*LINKED))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, "src")
    build = [sys.executable, "-m", "build", "--no-isolation", "--outdir", "dist", "src"]
    subprocess.run(build, check=True, capture_output=True)

    [wheel] = Path("dist").glob("*.whl")
    expected = {
        f"fedray/{path.relative_to(base).as_posix()}"
        for folder, base in {"fedray": ROOT / "fedray", **dict.fromkeys(LINKED, ROOT)}.items()
        for path in (ROOT / folder).rglob("*")
        if path.suffix in (".py", ".yaml", ".j2", ".css", ".typed", ".json")
    }
    assert {
        name for name in zipfile.ZipFile(wheel).namelist() if "dist-info" not in name
    } == expected
