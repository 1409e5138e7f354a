"""Data sets from the Hugging Face hub."""

from typing import Any

from fedray.core.errors import InputError
from fedray.tasks.given_splits import split_named


def hub_splits(name: str, subset: str | None, with_validation: bool = False) -> dict[str, Any]:
    """`train`, and those of `test` and, if asked, `validation` that the set has."""
    try:
        import datasets
    except ImportError as error:
        raise InputError('hub data needs an extra: pip install ".[hub]".') from error
    # Otherwise each load is reported to a download counter, which the scenario does not name.
    datasets.config.HF_UPDATE_DOWNLOAD_COUNTS = False
    try:
        splits = datasets.load_dataset(name, subset)
    except Exception as error:
        raise InputError(f"can't load {name!r} from the hub: {error}") from error
    if "train" not in splits:
        raise InputError(f"{name!r} has no `train` split, only {', '.join(splits)}.")
    found = {split: splits[split] for split in ("train", "test") if split in splits}
    validation = [split for split in splits if split_named(split) == "validation"]
    return found | ({"validation": splits[validation[0]]} if with_validation and validation else {})


def class_names(feature: Any) -> dict[int, str] | None:
    """The names of a column's class numbers. The hidden label -1 has no name."""
    return dict(enumerate(feature.names)) if hasattr(feature, "names") else None
