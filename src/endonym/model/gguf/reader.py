"""Read a GGUF file's metadata, and dequantise its tensors a few rows at a time.

The `gguf` library's reader makes several arrays for each token and merge, which takes 15 seconds
for Gemma 4's vocabulary. This reader skips the vocabulary.
"""

import math
import mmap
import struct
from pathlib import Path
from typing import Any, NamedTuple

import gguf
import numpy as np
import torch
from torch import Tensor

from endonym.pipeline.errors import UserError

_STRING, _ARRAY = gguf.GGUFValueType.STRING, gguf.GGUFValueType.ARRAY
_STRUCT_CODES = dict(zip((0, 1, 2, 3, 4, 5, 6, 7, 10, 11, 12), "BbHhIif?Qqd", strict=True))
"""The `struct` format code for each of GGUF's numeric value types."""
_CHUNK_ELEMENTS = 2**24


class TensorInfo(NamedTuple):
    """A tensor's entry in the header of a GGUF file."""

    shape: tuple[int, ...]
    """The dimensions in torch's order, which is the reverse of GGUF's."""
    type: gguf.GGMLQuantizationType
    offset: int
    """Bytes from the start of the tensor data."""


class GgufFile:
    """The parsed header of a GGUF file: its `metadata`, `architecture` and `tensors`.

    `metadata` has every key, but an array of strings is replaced by its length.
    """

    def __init__(self, path: Path) -> None:
        self._path, self._cursor = path, 0
        try:
            with (
                path.open("rb") as file,
                mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as buffer,
            ):
                self._buffer = buffer
                self._read_header()
        except (struct.error, ValueError, KeyError, OverflowError):
            raise UserError(
                f"{path.name} is cut off, or is not a GGUF file. Export or download it again."
            ) from None

    def dequantize(self, name: str, dtype: torch.dtype) -> Tensor:
        """Dequantise one tensor in chunks, so that only the result is ever whole in memory."""
        shape, quant_type, offset = self.tensors[name]
        matrix = torch.empty(math.prod(shape[:-1]), shape[-1], dtype=dtype)
        with self._path.open("rb") as file:
            file.seek(self._data_start + offset)
            for rows in matrix.split(max(1, _CHUNK_ELEMENTS // shape[-1])):
                byte_shape = gguf.quant_shape_to_byte_shape(rows.shape, quant_type)
                quantised = np.fromfile(file, np.uint8, math.prod(byte_shape)).reshape(byte_shape)
                rows.copy_(torch.from_numpy(gguf.dequantize(quantised, quant_type)))
        return matrix.view(shape)

    def _read_header(self) -> None:
        magic, version, num_tensors, num_keys = self._unpack("4sIQQ")
        if magic != b"GGUF" or version < 2:
            raise ValueError
        self.metadata: dict[str, Any] = {
            self._read_string(): self._read_value(*self._unpack("I")) for _ in range(num_keys)
        }
        self.architecture: str = self.metadata["general.architecture"]
        self.tensors: dict[str, TensorInfo] = {}
        for _ in range(num_tensors):
            name = self._read_string()
            (num_dims,) = self._unpack("I")
            *shape, type_id, offset = self._unpack(f"{num_dims}QIQ")
            quant_type = gguf.GGMLQuantizationType(type_id)
            self.tensors[name] = TensorInfo(tuple(shape[::-1]), quant_type, offset)
        padding = -self._cursor % self.metadata.get("general.alignment", 32)
        self._data_start = self._cursor + padding

    def _unpack(self, codes: str) -> tuple[Any, ...]:
        values = struct.unpack_from(f"<{codes}", self._buffer, self._cursor)
        self._cursor += struct.calcsize(f"<{codes}")
        return values

    def _read_string(self) -> str:
        (size,) = self._unpack("Q")
        return str(self._unpack(f"{size}s")[0], "utf-8", "replace")

    def _read_value(self, value_type: int) -> Any:
        if value_type == _STRING:
            return self._read_string()
        if value_type != _ARRAY:
            return self._unpack(_STRUCT_CODES[value_type])[0]
        item_type, count = self._unpack("IQ")
        if item_type != _STRING:
            return list(self._unpack(f"{count}{_STRUCT_CODES[item_type]}"))
        for _ in range(count):  # skip each string: an 8-byte length, then that many bytes
            self._cursor += 8 + struct.unpack_from("<Q", self._buffer, self._cursor)[0]
        return count
