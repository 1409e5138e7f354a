"""Nested state as one safetensors file: no pickle, and nothing in it is ever run."""

import json
from hashlib import sha256
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.numpy import load_file

from fedray.core.arrays import Array, State
from fedray.core.errors import InputError
from fedray.runs.files import write_tensors

Packed = dict[str, Array]


def pack(state: State) -> Packed:
    """Arrays under numbers, and the tree that refers to them as JSON under `tree`."""
    arrays: Packed = {}

    def refer(value: Any) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        if not isinstance(value, np.ndarray | torch.Tensor):
            raise TypeError(f"a checkpoint can't hold a {type(value).__name__}")
        name, is_tensor = str(len(arrays)), isinstance(value, torch.Tensor)
        array = value.detach().cpu().numpy() if isinstance(value, torch.Tensor) else value
        arrays[name] = np.asarray(array, order="C")
        return {"$tensor" if is_tensor else "$array": name}

    tree = json.dumps(state, default=refer).encode()
    return {**arrays, "tree": np.frombuffer(tree, dtype=np.uint8)}


def unpack(packed: Packed) -> State:
    def resolve(block: dict[str, Any]) -> Any:
        if block.keys() == {"$array"}:
            return packed[block["$array"]].copy()
        return torch.tensor(packed[block["$tensor"]]) if block.keys() == {"$tensor"} else block

    state: State = json.loads(packed["tree"].tobytes(), object_hook=resolve)
    return state


def save_checkpoint(path: Path, packed: Packed, notes: dict[str, Any]) -> None:
    content = {**packed, "notes": np.frombuffer(json.dumps(notes).encode(), dtype=np.uint8)}
    write_tensors(path, {**content, "sha256": _digest(content)})


def load_checkpoint(path: Path) -> tuple[Packed, dict[str, Any]]:
    try:
        content = load_file(path)
        if not np.array_equal(content.pop("sha256"), _digest(content)):
            raise ValueError("its checksum is wrong")
    except (OSError, SafetensorError, KeyError, ValueError) as error:
        raise InputError(f"{path} is damaged: {error}") from error
    return content, json.loads(content.pop("notes").tobytes())


def _digest(content: Packed) -> Array:
    digest = sha256()
    for name in sorted(content):
        digest.update(content[name].reshape(-1).view(np.uint8).data)
    return np.frombuffer(digest.digest(), dtype=np.uint8)
