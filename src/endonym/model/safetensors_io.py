"""safetensors files, read and written a few rows at a time. The library writes only whole ones."""

import json
import math
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from endonym.pipeline.errors import UserError
from endonym.pipeline.progress import progress

AT_ONCE = 2**25  # numbers
DTYPES = {"F32": torch.float32, "BF16": torch.bfloat16, "F16": torch.float16, "F64": torch.float64}
DTYPES |= {"I64": torch.int64, "I32": torch.int32, "U8": torch.uint8, "BOOL": torch.bool}


class Stored(NamedTuple):
    file: Path
    key: str
    dtype: str
    shape: list[int]

    def read(self, rows: slice) -> Tensor:
        """The file is opened anew, so that what was read of it does not stay in memory."""
        with safe_open(self.file, "pt") as file:
            return (
                file.get_slice(self.key)[rows] if self.shape else file.get_tensor(self.key)
            ).clone()

    def pieces(self) -> Iterator[slice]:
        count, step = [*self.shape, 1][0], max(1, AT_ONCE // max(1, math.prod(self.shape[1:])))
        return (slice(start, min(start + step, count)) for start in range(0, count, step))


def open_tensors(path: Path) -> Any:
    """Open a safetensors file, or say in plain words that it is damaged."""
    try:
        return safe_open(path, "pt")
    except SafetensorError as error:
        raise UserError(
            f"{path} is cut off or damaged ({error}). Copy or download it again."
        ) from None


def tensors_in(folder: Path) -> dict[str, Stored]:
    found = {}
    for path in sorted(folder.glob("model*.safetensors")):
        with open_tensors(path) as file:
            for key in file.keys():  # noqa: SIM118
                part = file.get_slice(key)
                found[key] = Stored(path, key, part.get_dtype(), part.get_shape())
    if not found or any(tensor.dtype not in DTYPES for tensor in found.values()):
        raise UserError(f"{folder} has no model.safetensors, or holds quantised weights.")
    return found


def write_tensors(
    path: Path, tensors: dict[str, Stored], make: Callable[[str, slice], Tensor]
) -> None:
    """`make` gives rows of each, in the type that `tensors` states."""
    order = sorted(tensors, key=lambda key: -DTYPES[tensors[key].dtype].itemsize)  # so, aligned
    header: dict[str, object] = {"__metadata__": {"format": "pt"}}
    end = 0
    for key in order:
        _, _, dtype, shape = tensors[key]
        span = [end, end := end + math.prod(shape) * DTYPES[dtype].itemsize]
        header[key] = {"dtype": dtype, "shape": shape, "data_offsets": span}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    with path.open("wb") as file, progress("Writing tensors", len(order)) as advance:
        file.write(len(text).to_bytes(8, "little") + text)
        for key in order:
            for rows in tensors[key].pieces():
                file.write(make(key, rows).reshape(-1).view(torch.uint8).numpy().data)
            advance()
