"""Reads a GGUF file's metadata, and its tensors a few rows at a time.

The `gguf` library's reader makes several arrays for each token and merge, which takes 15 seconds
for Gemma 4's vocabulary. Here the vocabulary is skipped.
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
_CODES = dict(zip((0, 1, 2, 3, 4, 5, 6, 7, 10, 11, 12), "BbHhIif?Qqd", strict=True))
"""`struct`'s code for each of GGUF's number types."""
_AT_ONCE = 2**24  # weights


class TensorInfo(NamedTuple):
    shape: tuple[int, ...]
    """In torch's order."""
    type: gguf.GGMLQuantizationType
    offset: int


class GgufFile:
    """`metadata` has every key. An array of strings is given as its length."""

    def __init__(self, path: Path) -> None:
        self._path, self._at = path, 0
        try:
            with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as m:
                self._bytes = m
                self._read_header()
        except (struct.error, ValueError, KeyError, OverflowError):
            raise UserError(
                f"{path.name} is cut off, or is not a GGUF file. Export or download it again."
            ) from None

    def weights(self, name: str, dtype: torch.dtype) -> Tensor:
        """Dequantise one tensor. Only the result is ever whole in memory."""
        shape, kind, offset = self.tensors[name]
        found = torch.empty(math.prod(shape[:-1]), shape[-1], dtype=dtype)
        with self._path.open("rb") as file:
            file.seek(self._data_start + offset)
            for rows in found.split(max(1, _AT_ONCE // shape[-1])):
                size = gguf.quant_shape_to_byte_shape(rows.shape, kind)
                stored = np.fromfile(file, np.uint8, math.prod(size)).reshape(size)
                rows.copy_(torch.from_numpy(gguf.dequantize(stored, kind)))
        return found.view(shape)

    def _read_header(self) -> None:
        magic, version, tensors, keys = self._unpack("4sIQQ")
        if magic != b"GGUF" or version < 2:
            raise ValueError
        self.metadata: dict[str, Any] = {
            self._string(): self._value(*self._unpack("I")) for _ in range(keys)
        }
        self.architecture: str = self.metadata["general.architecture"]
        self.tensors: dict[str, TensorInfo] = {}
        for _ in range(tensors):
            name, (dimensions,) = self._string(), self._unpack("I")
            *shape, kind, offset = self._unpack(f"{dimensions}QIQ")
            found = TensorInfo(tuple(shape[::-1]), gguf.GGMLQuantizationType(kind), offset)
            self.tensors[name] = found
        self._data_start = self._at + -self._at % self.metadata.get("general.alignment", 32)

    def _unpack(self, codes: str) -> tuple[Any, ...]:
        found = struct.unpack_from(f"<{codes}", self._bytes, self._at)
        self._at += struct.calcsize(f"<{codes}")
        return found

    def _string(self) -> str:
        (size,) = self._unpack("Q")
        return str(self._unpack(f"{size}s")[0], "utf-8", "replace")

    def _value(self, kind: int) -> Any:
        if kind != _ARRAY:
            return self._string() if kind == _STRING else self._unpack(_CODES[kind])[0]
        kind, count = self._unpack("IQ")
        if kind != _STRING:
            return list(self._unpack(f"{count}{_CODES[kind]}"))
        for _ in range(count):
            self._at += 8 + struct.unpack_from("<Q", self._bytes, self._at)[0]
        return count
