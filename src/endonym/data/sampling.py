"""Draw a deterministic random sample of a corpus, for work that does not need all of it."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from endonym.data.corpus import Corpus
from endonym.data.grouping import hash_strings
from endonym.data.head_sample import text_bytes


def sample_documents(corpus: Corpus, max_bytes: int | None) -> Iterator[pa.Table]:
    """Yield about `max_bytes` of whole documents in corpus order, as one table per shard.

    Documents are chosen by the hash of their text, so the choice does not depend on their order. If
    `max_bytes` is None, all documents are yielded.
    """
    masks = sample_masks(corpus, max_bytes) if max_bytes else None
    for number, shard in enumerate(corpus.shards):
        table = shard.read()
        yield table if masks is None else table.filter(masks[number])


def sample_masks(corpus: Corpus, max_bytes: int) -> list[np.ndarray] | None:
    """Return a boolean mask `(n_rows,)` per shard that selects the sample.

    Return None if the whole corpus is smaller than `max_bytes`.
    """
    texts = (shard.read(["text"])["text"] for shard in corpus.shards)
    measured = [(hash_strings(text), np.asarray(pc.binary_length(text))) for text in texts]
    hashes, sizes = map(np.concatenate, zip(*measured, strict=True))
    order = np.argsort(hashes)
    if (last := np.searchsorted(np.cumsum(sizes[order]), max_bytes)) == len(hashes):
        return None
    return [shard_hashes <= hashes[order[last]] for shard_hashes, _ in measured]


def corpus_text_bytes(corpus: Corpus) -> int:
    """Return the total size of a corpus's text in UTF-8 bytes."""
    return sum(text_bytes(shard.read(["text"])) for shard in corpus.shards)


def sampled_texts(corpus: Corpus, max_bytes: int) -> list[str]:
    """Return the texts of a sample of about `max_bytes`."""
    return [
        text for table in sample_documents(corpus, max_bytes) for text in table["text"].to_pylist()
    ]
