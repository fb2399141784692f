"""A fair part of a corpus, for work that need not see all of it."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from endonym.data.corpus import Corpus
from endonym.data.grouping import string_keys
from endonym.data.head_sample import text_bytes


def sample(corpus: Corpus, max_bytes: int | None) -> Iterator[pa.Table]:
    """Whole documents in their order, drawn by the hash of their text until they reach the size."""
    masks = drawn(corpus, max_bytes) if max_bytes else None
    for number, shard in enumerate(corpus.shards):
        table = shard.read()
        yield table if masks is None else table.filter(masks[number])


def drawn(corpus: Corpus, max_bytes: int) -> list[np.ndarray] | None:
    """For each shard, which of its documents are in that sample. None if all are."""
    texts = (shard.read(["text"])["text"] for shard in corpus.shards)
    measured = [(string_keys(text), np.asarray(pc.binary_length(text))) for text in texts]
    lots, sizes = map(np.concatenate, zip(*measured, strict=True))
    order = np.argsort(lots)
    if (last := np.searchsorted(np.cumsum(sizes[order]), max_bytes)) == len(lots):
        return None
    return [some <= lots[order[last]] for some, _ in measured]


def bytes_in(corpus: Corpus) -> int:
    return sum(text_bytes(shard.read(["text"])) for shard in corpus.shards)


def sampled_texts(corpus: Corpus, max_bytes: int) -> list[str]:
    return [text for table in sample(corpus, max_bytes) for text in table["text"].to_pylist()]
