"""A pretrained model's files, fetched once and from then on read from their folder."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, lru_cache, partial
from hashlib import file_digest, sha256
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from platformdirs import user_cache_path

from fedray.core.arrays import Array
from fedray.core.errors import InputError

SMALL_FILES = ["*.json", "*.txt", "*.model"]


def transformers() -> Any:
    try:
        import transformers as library
    except ImportError as error:
        raise InputError('pretrained models need an extra: pip install ".[text]".') from error
    library.logging.set_verbosity_error()
    library.logging.disable_progress_bar()
    return library


@dataclass(frozen=True)
class Pretrained:
    name: str
    folder: Path
    fingerprint: str
    remote_code: bool
    special_tokens: tuple[tuple[str, str], ...]

    def config(self) -> Any:
        return transformers().AutoConfig.from_pretrained(
            self.folder, trust_remote_code=self.remote_code
        )

    def load(self, auto: Any, **options: Any) -> Any:
        """The network, through one of transformers' Auto classes."""
        # By default transformers downloads and runs GPU kernels, whatever trust_remote_code says.
        return auto.from_pretrained(
            self.folder,
            dtype=torch.float32,
            trust_remote_code=self.remote_code,
            use_kernels=False,
            **options,
        )

    def tokenizer(self) -> Any:
        return _tokenizer(self)

    def packed(self) -> Callable[[], "Pretrained"]:
        """Pack the files for another node. If it lacks the folder, they go into its cache."""
        patterns = [*SMALL_FILES, "model*.safetensors", "pytorch_model*.bin", "*.py"]
        paths = sorted(path for pattern in patterns for path in self.folder.glob(pattern))
        stamps = tuple((path, path.stat().st_mtime_ns) for path in paths)
        contents, digests = _contents(stamps), {path.name: _digest(path, at) for path, at in stamps}
        return partial(self._unpacked, contents, digests)

    def _unpacked(self, contents: dict[str, Array], digests: dict[str, str]) -> "Pretrained":
        paths = {self.folder / name: digest for name, digest in digests.items()}
        if all(p.exists() and _digest(p, p.stat().st_mtime_ns) == paths[p] for p in paths):
            return self
        folder = user_cache_path("fedray") / "models" / sha256(str(digests).encode()).hexdigest()
        if not folder.exists():
            folder.parent.mkdir(parents=True, exist_ok=True)
            with TemporaryDirectory(dir=folder.parent) as scratch:
                for name, content in contents.items():
                    content.tofile(Path(scratch, name))
                with suppress(OSError):  # Another actor may have been faster.
                    Path(scratch).rename(folder)
        return replace(self, folder=folder)


@lru_cache(maxsize=1)
def _contents(stamps: tuple[tuple[Path, int], ...]) -> dict[str, Array]:
    """The same arrays each time, so that a study sends them to each node only once."""
    return {
        path.name: np.memmap(path, mode="r") if path.stat().st_size else np.zeros(0, np.uint8)
        for path, _ in stamps
    }


@lru_cache(maxsize=2)
def _tokenizer(files: Pretrained) -> Any:
    library, given = transformers(), dict(files.special_tokens)
    # With special tokens given, the model's tokenizer.json is taken as it is, whatever its config
    # says.
    reader = library.PreTrainedTokenizerFast if given else library.AutoTokenizer
    tokenizer = reader.from_pretrained(files.folder, trust_remote_code=files.remote_code, **given)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token or tokenizer.unk_token
    tokenizer.padding_side = tokenizer.truncation_side = "right"
    return tokenizer


def fetch(name: str, revision: str | None, remote_code: bool, allow_pickle: bool) -> Path:
    if Path(name).is_dir():
        return Path(name)
    transformers()
    from huggingface_hub import snapshot_download

    def download(weights: str) -> Path:
        wanted = [*SMALL_FILES, weights, *["*.py"] * remote_code]
        options: Any = {"revision": revision, "allow_patterns": wanted, "ignore_patterns": ["*/*"]}
        return Path(snapshot_download(name, **options))

    try:
        folder = download("model*.safetensors")
        if allow_pickle and not any(folder.glob("*.safetensors")):
            folder = download("pytorch_model*.bin")
    except Exception as error:
        reason = str(error).split("\n")[0]
        message = f"{name!r} is not a folder, and can't be had from the hub: {reason}"
        raise InputError(message, ("name",)) from error
    return folder


def fingerprint(folder: Path, allow_pickle: bool) -> str:
    weights = sorted(folder.glob("model*.safetensors"))
    if not weights and allow_pickle:
        weights = sorted(folder.glob("pytorch_model*.bin"))
    if not weights:
        raise InputError(
            "this model has no safetensors weights. If it has pickled ones and you trust its "
            "publisher, set `allow_pickle: true`.",
            ("name",),
        )
    digests = [_digest(path, path.stat().st_mtime_ns) for path in weights]
    return sha256("".join(digests).encode()).hexdigest()


@cache
def _digest(path: Path, modified: int) -> str:
    with path.open("rb") as file:
        return file_digest(file, "sha256").hexdigest()
