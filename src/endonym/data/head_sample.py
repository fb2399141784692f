"""Read only the start of each file, up to a total budget of text."""

import math
from collections.abc import Iterator, Sequence
from random import Random

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from endonym.data.documents import EXCERPT_CHARS, read_documents
from endonym.data.option_checks import OptionUsage
from endonym.data.read_options import ReadOptions
from endonym.data.records import HARMLESS_REASONS, FileSplit, Rejection

_MAX_FILES = 16  # the budget is spread over up to this many files
_MIN_REJECTIONS = 10_000  # give up on a file only after at least this many unreadable records


def read_file_heads(
    splits: Sequence[FileSplit],
    options: ReadOptions,
    max_bytes: int | None,
    usage: OptionUsage | None = None,
) -> Iterator[tuple[FileSplit, pa.Table | Rejection | None]]:
    """Yield `(file, result)` for whole documents from the start of each file.

    The result is a table of documents, a rejection for an unreadable file or record, or None when
    the file has been read to its end. Once `max_bytes` of text have been read, no more files are
    opened. If `max_bytes` is None, everything is read.
    """
    bytes_left = max_bytes or math.inf
    if max_bytes:  # small files first, so that the budget they leave goes to the large ones
        shuffled = Random(0).sample(splits, len(splits))
        splits = sorted(shuffled[:_MAX_FILES], key=lambda split: split.size) + shuffled[_MAX_FILES:]
    for number, split in enumerate(splits):
        if bytes_left <= 0:
            return
        file_budget = bytes_left / max(1, min(_MAX_FILES, len(splits)) - number)
        rejections_left = max(file_budget / EXCERPT_CHARS, _MIN_REJECTIONS)
        for result in read_documents(split, options, usage):
            if isinstance(result, Rejection):
                yield split, result
                if result.reason not in HARMLESS_REASONS:
                    rejections_left -= 1
                if rejections_left <= 0:
                    break
                continue
            if not max_bytes:
                yield split, result
                continue
            if file_budget <= 0:
                break
            ends = np.cumsum(pc.binary_length(result["text"]))
            head = result.slice(0, np.searchsorted(ends, file_budget) + 1)
            file_budget, bytes_left = file_budget - text_bytes(head), bytes_left - text_bytes(head)
            yield split, head
            if len(head) < len(result):
                break
        else:
            yield split, None


def text_bytes(documents: pa.Table) -> int:
    """Return the total size of the documents' text in UTF-8 bytes."""
    return pc.sum(pc.binary_length(documents["text"])).as_py() or 0
