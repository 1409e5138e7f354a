"""Where data comes from: the user, or for a named set $FEDRAY_DATA, the cache or a download."""

import os
import shutil
from dataclasses import dataclass
from http.client import HTTPException
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Self
from urllib.request import urlopen

from platformdirs import user_cache_path
from pydantic import model_validator

from fedray.core.errors import InputError
from fedray.core.settings import FilePath
from fedray.tasks.task import Data


class UserData(Data):
    path: FilePath | None = None
    hub: str | None = None
    """A set on the Hugging Face hub, in place of `path`. Its `test` split is used if labelled."""
    subset: str | None = None
    """The hub set's configuration."""

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if (self.path is None) == (self.hub is None):
            raise InputError("give either `path` or `hub`.")
        return self


def data_folders() -> list[Path]:
    """Where named sets are looked for, in order. The last is the cache."""
    given = os.environ.get("FEDRAY_DATA")
    return [*([Path(given).expanduser()] if given else []), user_cache_path("fedray")]


@dataclass(frozen=True)
class Source:
    folder: str
    urls: dict[str, str]
    """The download addresses by file name."""

    def files(self) -> list[Path]:
        *given, cache = (root / self.folder for root in data_folders())
        for folder in (*given, cache):
            if all((folder / name).is_file() for name in self.urls):
                return [folder / name for name in self.urls]
        try:
            return [_download(url, cache / name) for name, url in self.urls.items()]
        except (OSError, HTTPException) as error:
            place = given[0] if given else Path("$FEDRAY_DATA", self.folder)
            listing = "".join(f"\n  {name}  from {url}" for name, url in self.urls.items())
            raise InputError(
                f"the data is not on this machine, and the download failed ({error}). "
                f"Put these files in {place} or in {cache}:{listing}"
            ) from error


def _download(url: str, target: Path) -> Path:
    target.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=target.parent) as scratch, urlopen(url, timeout=30) as response:
        partial = Path(scratch) / target.name
        with partial.open("wb") as file:
            shutil.copyfileobj(response, file)
        if getattr(response, "length", None):
            raise OSError("the connection closed early")
        return partial.replace(target)
