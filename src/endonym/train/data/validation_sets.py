"""Choose the validation text of a run, and check that it is not also in the training text."""

from itertools import compress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from endonym.checks.training_overlap import TrainingOverlap
from endonym.data.chunking import CHUNK_FIELD
from endonym.data.corpus import Corpus
from endonym.data.grouping import hash_strings
from endonym.data.shards import Shard
from endonym.model.load import TokenizerBundle
from endonym.pipeline.workers import thread_pool
from endonym.train.data.text_dataset import HeldOutTail
from endonym.train.data.tokenized_corpus import TextSource, TokenizedCorpus, split_by_shard

ValidationSets = dict[str, list[str]]
"""Lists of texts, by the name under which their bits per byte are reported."""

_HELD_OUT_FRACTION = 0.01
_MIN_HELD_OUT_TOKENS, _MAX_HELD_OUT_TOKENS = 200, 20_000
_PARENT_PATTERN = rf'"{CHUNK_FIELD}":\s*\{{[^{{}}]*"of":\s*"(?P<of>[^"]+)"'
"""Finds, in the metadata of a piece, the hash of the document that it was cut from."""


def hold_out(tokenized: TokenizedCorpus, corpus: Corpus) -> TextSource:
    """Hold about 1% of a corpus out for validation. The choice is the same for every seed.

    Short documents are held out whole, and the pieces of a document that was cut stay together.
    If there are too few short ones, the end of the longest is used. A tiny corpus gives nothing.
    """
    parents = _parent_documents(corpus)
    budget = float(min(_HELD_OUT_FRACTION * tokenized.sizes.sum(), _MAX_HELD_OUT_TOKENS))
    sizes = np.bincount(parents, tokenized.sizes).astype(np.int64)
    short = np.flatnonzero((sizes > 0) & (sizes <= budget / 2))
    shuffled = np.random.RandomState(0).permutation(short)[:_MAX_HELD_OUT_TOKENS]
    chosen = shuffled[np.cumsum(sizes[shuffled]) <= budget]
    if sizes[chosen].sum() >= _MIN_HELD_OUT_TOKENS:
        return TextSource(tokenized, np.flatnonzero(np.isin(parents, chosen)))
    return _hold_out_ending(tokenized, np.flatnonzero(parents == sizes.argmax()), budget)


def _hold_out_ending(tokenized: TokenizedCorpus, pieces: np.ndarray, budget: float) -> TextSource:
    """Hold out a long document's last pieces, or failing that the end of its longest piece."""
    sizes, last_first = tokenized.sizes, pieces[::-1]
    last_pieces = np.sort(last_first[np.cumsum(sizes[last_first]) <= budget])
    if sizes[last_pieces].sum() >= _MIN_HELD_OUT_TOKENS:
        return TextSource(tokenized, last_pieces)
    longest = int(last_first[sizes[last_first].argmax()])
    tokens = min(int(budget), int(sizes[longest]) // 2)
    if tokens < _MIN_HELD_OUT_TOKENS:
        return TextSource(tokenized)
    return TextSource(tokenized, tail=HeldOutTail(longest, tokens))


def _parent_documents(corpus: Corpus) -> np.ndarray:
    """Return, for each document, the index of the first piece of the same original document.

    A document that was not cut from a longer one gets its own index.
    """
    indices, keys = [], []
    for shard, start in zip(corpus.shards, corpus.starts(), strict=False):
        matches = pc.extract_regex(shard.read(["metadata"])["metadata"], _PARENT_PATTERN)
        hashes = pc.struct_field(matches, "of")
        indices.append(start + np.flatnonzero(np.asarray(hashes.is_valid())))
        keys.append(hash_strings(hashes.drop_null()))
    pieces, parents = np.concatenate(indices), np.arange(corpus.starts()[-1])
    _, firsts, groups = np.unique(np.concatenate(keys), return_index=True, return_inverse=True)
    parents[pieces] = pieces[firsts[groups]]
    return parents


def held_out_texts(source: TextSource, tokenizer: TokenizerBundle) -> list[str]:
    """Decode what is held out of a data source, without the EOS tokens."""
    documents = source.corpus.documents()
    token_ids = [documents.row(index) for index in source.held_out]
    if source.tail:
        token_ids.append(documents.row(source.tail.document)[-source.tail.tokens :])
    texts = tokenizer.raw.decode_batch([ids[:-1].tolist() for ids in token_ids])
    return [text.lstrip("\ufffd") for text in texts]  # A tail may start inside a character.


def check_overlap(
    from_user: ValidationSets,
    held_out: ValidationSets,
    training: list[tuple[Corpus, TextSource]],
    tokenizer: TokenizerBundle,
    workers: int,
) -> tuple[ValidationSets, list[str]]:
    """Search the training text for the validation texts, and return the sets to use and warnings.

    A set `from_user` is kept whole, with a warning if it overlaps. A `held_out` document that has a
    copy in the training text is dropped, since it would hide memorisation.
    """
    if not training or not (from_user or held_out):
        return from_user | held_out, []
    seen = TrainingOverlap(from_user | held_out)
    _search_training_text(seen, training, tokenizer, workers)
    is_seen, counts = seen.seen_masks(), seen.seen_counts()
    unseen = {name: list(compress(texts, ~is_seen[name])) for name, texts in held_out.items()}
    warnings = [
        f"{counts[name]:,} of the {len(texts):,} validation texts from {name} are also in the "
        "training text, so its bits per byte look better than they are. Run `decontaminate` on "
        "the training text against it."
        for name, texts in from_user.items()
        if counts[name]
    ]
    return from_user | {name: texts for name, texts in unseen.items() if texts}, warnings


def _search_training_text(
    seen: TrainingOverlap,
    training: list[tuple[Corpus, TextSource]],
    tokenizer: TokenizerBundle,
    workers: int,
) -> None:
    def search(shard_and_mask: tuple[Shard, np.ndarray]) -> None:
        shard, is_trained = shard_and_mask
        texts = shard.read(["text"])["text"]
        seen.search(texts if is_trained.all() else texts.filter(is_trained))

    trained_beginnings = []  # Of the documents whose ends are held out.
    with thread_pool(workers) as pool:
        for corpus, source in training:
            is_trained = ~np.isin(np.arange(corpus.starts()[-1]), source.held_out)
            if tail := source.tail:
                is_trained[tail.document] = False
                ids = source.corpus.documents().row(tail.document)[: -tail.tokens]
                trained_beginnings.append(tokenizer.raw.decode(ids.tolist()))
            list(pool.map(search, split_by_shard(corpus, is_trained)))
    if trained_beginnings:
        seen.search(pa.chunked_array([trained_beginnings], pa.large_string()))


def truncate_texts(texts: list[str], max_bytes: int) -> list[str]:
    """Return the first texts, up to `max_bytes` of UTF-8. The last of them may be cut short."""
    kept = []
    for text in texts:
        if max_bytes > 0:
            kept.append(text.encode()[:max_bytes].decode(errors="ignore") or text[:1])
        max_bytes -= len(text.encode())
    return kept
