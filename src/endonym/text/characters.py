"""Strings as code points, for kernels."""

from collections.abc import Iterator, Sequence
from functools import cache
from itertools import pairwise

import numpy as np
import pyarrow as pa
import regex
from numba import njit

from endonym.text.ragged import Ragged, offsets_of

_SLICE = 2**19  # bytes: what the kernels make of this much stays in the cache

_BYTES = np.arange(256)
_STARTS_CHARACTER = ((_BYTES & 0xC0) != 0x80).astype(np.uint8)
_SHIFT = np.where(_STARTS_CHARACTER, 32, 6).astype(np.uint8)
_PAYLOAD = (_BYTES & np.repeat([0x7F, 0x3F, 0x1F, 0x0F, 7], [128, 64, 32, 16, 16])).astype(np.uint8)


def characters(texts: pa.Array | pa.ChunkedArray) -> Iterator[Ragged]:
    """The texts in order, a small slice at a time."""
    for chunk in texts.chunks if isinstance(texts, pa.ChunkedArray) else [texts]:
        if not len(chunk):
            continue
        _, offsets, values = chunk.buffers()
        width = np.int64 if chunk.type == pa.large_string() else np.int32
        bounds = np.frombuffer(offsets, width)[chunk.offset :][: len(chunk) + 1].astype(np.int64)
        # One array type, whatever Arrow allows, so that the kernel is compiled once.
        data = np.frombuffer(memoryview(values or b"").toreadonly(), np.uint8)
        cuts = np.flatnonzero(np.diff(bounds[:-1] // _SLICE, prepend=-1))
        for start, end in pairwise([*cuts, len(chunk)]):
            points = np.empty(bounds[end] - bounds[start] + 1, np.uint32)
            ends = np.zeros(end - start + 1, np.int64)
            _decode(data, bounds[start : end + 1], points, ends)
            yield Ragged(points[1 : ends[-1] + 1], ends)


def runs_of(members: str) -> Iterator[slice]:
    """The code points in a character class of `regex`, to fill a table for a kernel with."""
    return (slice(*run.span()) for run in regex.finditer(rf"(?V1)[{members}]+", _assigned()))


@cache
def _assigned() -> str:
    """Every character up to the last ideograph. Beyond it there are only tags and private use."""
    return np.arange(0x33500, dtype="<u4").tobytes().decode("utf-32-le", "surrogatepass")


def joined(texts: Sequence[str]) -> Ragged:
    """Python's strings, all at once."""
    points = np.frombuffer(bytearray("".join(texts), "utf-32-le"), np.uint32)
    return Ragged(points, offsets_of(np.fromiter(map(len, texts), np.int64, len(texts))))


@njit(cache=True, nogil=True)
def _decode(data: np.ndarray, bounds: np.ndarray, points: np.ndarray, ends: np.ndarray) -> None:
    """Valid UTF-8 into `points[1:]`. There is no branch to mispredict when scripts mix."""
    count, point = np.uint64(0), np.uint64(0)
    for row in range(len(bounds) - 1):
        for byte in data[bounds[row] : bounds[row + 1]]:
            count += _STARTS_CHARACTER[byte]
            point = (point << _SHIFT[byte]) | _PAYLOAD[byte]
            points[count] = point  # the earlier characters have left the low 32 bits
        ends[row + 1] = count
