"""A fair part of a corpus, for work that need not see all of it."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from endonym.data.corpus import Corpus
from endonym.data.grouping import string_keys


def sample(corpus: Corpus, max_bytes: int | None) -> Iterator[pa.Table]:
    """Whole documents in their order, drawn by the hash of their text until they reach the size."""
    last_lot = None
    if max_bytes:
        texts = (shard.read(["text"])["text"] for shard in corpus.shards)
        measured = [(string_keys(text), np.asarray(pc.binary_length(text))) for text in texts]
        lots, sizes = map(np.concatenate, zip(*measured, strict=True))
        order = np.argsort(lots)
        if (last := np.searchsorted(np.cumsum(sizes[order]), max_bytes)) < len(lots):
            last_lot = lots[order[last]]
    for number, shard in enumerate(corpus.shards):
        table = shard.read()
        yield table if last_lot is None else table.filter(measured[number][0] <= last_lot)


def sampled_texts(corpus: Corpus, max_bytes: int) -> list[str]:
    return [text for table in sample(corpus, max_bytes) for text in table["text"].to_pylist()]
