"""Reading a model's safetensors files a few rows at a time, without torch."""

import json
import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

_STORED_AS = {"BF16": "<u2", "F16": "<f2", "F32": "<f4"}


@dataclass(frozen=True)
class Tensor:
    """Where one tensor lies in a safetensors file."""

    name: str
    shape: tuple[int, ...]
    dtype: str
    path: Path
    offset: int

    def read_rows(self, start: int, stop: int) -> NDArray[np.float32]:
        """Read a slice of the first dimension as float32."""
        stored_as = np.dtype(_STORED_AS[self.dtype])
        width = math.prod(self.shape[1:])
        offset = self.offset + start * width * stored_as.itemsize
        values = np.fromfile(self.path, stored_as, count=(stop - start) * width, offset=offset)
        if self.dtype == "BF16":  # the upper half of a float32
            values = (values.astype("<u4") << 16).view("<f4")
        return values.astype(np.float32, copy=False).reshape(stop - start, *self.shape[1:])


def list_tensors(folder: Path) -> list[Tensor]:
    """List the tensors of every safetensors file in a folder, reading only the headers."""
    _check_complete(folder)
    tensors = []
    for path in sorted(folder.glob("*.safetensors")):
        with path.open("rb") as file:
            length = int.from_bytes(file.read(8), "little")
            if length > path.stat().st_size:
                raise ValueError(f"{path.name} is not a safetensors file")
            header = json.loads(file.read(length))
        header.pop("__metadata__", None)
        for name, entry in header.items():
            offset = 8 + length + entry["data_offsets"][0]
            tensors.append(Tensor(name, tuple(entry["shape"]), entry["dtype"], path, offset))
    return tensors


def _check_complete(folder: Path) -> None:
    """Refuse a model that lacks a file, as it does after an interrupted download."""
    index = folder / "model.safetensors.index.json"
    if index.exists():
        for name in sorted(set(json.loads(index.read_bytes())["weight_map"].values())):
            if not (folder / name).exists():
                raise ValueError(f"{name} is missing")
