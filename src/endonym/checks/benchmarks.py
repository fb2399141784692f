"""Benchmark contamination: an n-gram index on disk that any worker can check a shard against."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from endonym.checks.ngram_index import (
    MIN_WORDS,
    NgramIndex,
    Ngrams,
    build_index,
    extract_ngrams,
    quote_spans,
    search_index,
)
from endonym.checks.pair_overlap import PairMatches, pair_references, search_pairs
from endonym.data.benchmark_items import ItemText, read_item_texts
from endonym.data.corpus import is_corpus
from endonym.data.corpus_writer import Drop
from endonym.data.pairs import OtherSide
from endonym.pipeline.errors import UserError
from endonym.pipeline.manifest import Table
from endonym.pipeline.sources import Source, distinct_names
from endonym.text.sentences import is_prose, split_sentences


class ShardOverlap(NamedTuple):
    """The overlap between one shard and the benchmarks."""

    documents: np.ndarray
    """(benchmarks,): the number of the shard's documents that overlap each benchmark."""
    entries: np.ndarray
    """The positions of the index entries that occur in the shard."""


class BenchmarkIndex:
    """Builds an n-gram index of benchmarks, and saves it in `folder` for `find_contaminated`.

    Set `for_pairs` if translation pairs will be checked, so that short sentences are indexed too.
    With `by_sentence`, a sentence of a held-out corpus is found even if it is shorter than `n`
    words, since `suite` makes test items of such sentences.
    """

    def __init__(
        self,
        sources: Sequence[Source],
        n: int,
        fields: Sequence[str],
        folder: Path,
        for_pairs: bool = False,
        by_sentence: bool = False,
    ) -> None:
        self.names = distinct_names(sources)
        self.items, self.ngrams, has_pairs = zip(
            *(_read_benchmark(source, n, fields, for_pairs, by_sentence) for source in sources),
            strict=True,
        )
        self.involves_pairs = for_pairs or any(has_pairs)
        ngram_counts = [len(ngrams.keys) for ngrams in self.ngrams]
        all_ngrams = Ngrams.concatenate(self.ngrams)
        benchmark_ids = np.repeat(np.arange(len(ngram_counts)), ngram_counts)
        index, entries = build_index(all_ngrams, benchmark_ids)
        index.save(folder)
        self.entries = np.split(entries, np.cumsum(ngram_counts)[:-1])

        # Record one item that contains each entry, so that a dropped document can name its match.
        item_counts = [len(items) for items in self.items]
        first_items = np.cumsum(item_counts) - item_counts
        entry_items = np.empty(len(index.keys), np.int64)
        entry_items[entries] = all_ngrams.rows + first_items[benchmark_ids]
        np.save(folder / "owners.npy", entry_items)
        all_items = [item for items in self.items for item in items]
        table = pa.table({"benchmark": np.repeat(self.names, item_counts), "item": all_items})
        with pa.ipc.new_file(str(folder / "items.arrow"), table.schema) as file:
            file.write_table(table)

    def overlap(self, shards: Sequence[ShardOverlap]) -> list[dict[str, Any]]:
        """Count, for each benchmark, its items in the corpus and the documents that have them."""
        matched = np.unique(np.concatenate([shard.entries for shard in shards]))
        documents = np.sum([shard.documents for shard in shards], axis=0).tolist()
        return [
            {
                "benchmark": name,
                "items": len(items),
                "too_short": len(items) - len(np.unique(ngrams.rows)),
                "items_found": len(np.unique(ngrams.rows[np.isin(entries, matched)])),
                "documents": document_count,
            }
            for name, items, ngrams, entries, document_count in zip(
                self.names, self.items, self.ngrams, self.entries, documents, strict=True
            )
        ]


def overlap_table(overlap: list[dict[str, Any]]) -> Table:
    """Format the result of `BenchmarkIndex.overlap` as a table.

    Its headings are written into `datasheet.md`, so they are a part of the output of `audit`.
    """
    columns = ["benchmark", "items", "too short to seek", "found in the corpus", "documents"]
    rows = [list(benchmark.values()) for benchmark in overlap]
    return Table(title="Overlap by benchmark", columns=columns, rows=rows)


def find_contaminated(
    texts: pa.ChunkedArray, folder: Path, n: int, pairs: dict[int, OtherSide] | None = None
) -> tuple[list[Drop], ShardOverlap]:
    """Find the texts that have an n-gram in common with the index that is saved in `folder`.

    Each `Drop` names the benchmark and the item, and quotes the words that match. If the index
    `involves_pairs`, pass the other sides of the texts as `pairs`, even if there are none.
    """
    index = NgramIndex.load(folder)
    result, matched_texts = (
        PairMatches(search_index(index, texts, n), {})
        if pairs is None
        else search_pairs(index, texts, pairs, n)
    )
    is_match = result.first[:, 0] >= 0
    rows = np.flatnonzero(is_match)
    with pa.memory_map(str(folder / "items.arrow")) as file:
        item_ids = np.load(folder / "owners.npy", "r")[result.first[rows, 0]]
        items = pa.ipc.open_file(file).read_all().take(item_ids).to_pylist()
    matched = texts.filter(is_match)
    if matched_texts:
        strings = map(matched_texts.get, rows.tolist(), matched.to_pylist())
        matched = pa.chunked_array([list(strings)], pa.large_string())
    quotes = quote_spans(matched, result.first[rows, 1:])
    drops = [
        Drop(row, "contaminated", {**item, "shared": quote})
        for row, item, quote in zip(rows.tolist(), items, quotes, strict=True)
    ]
    return drops, ShardOverlap(result.groups.sum(axis=0), np.flatnonzero(result.entries))


def _read_benchmark(
    source: Source, n: int, fields: Sequence[str], for_pairs: bool, by_sentence: bool
) -> tuple[list[str], Ngrams, bool]:
    """Return the item names, the n-grams (whose `rows` index them), and whether any is a pair."""
    texts = list(read_item_texts(source, fields))
    item_ids: dict[str, int] = {}
    text_items = np.array([item_ids.setdefault(t.item, len(item_ids)) for t in texts], np.int64)
    has_pairs = any(text.pair_unit for text in texts)
    ngrams = _list_ngrams(texts, n, has_pairs, for_pairs)
    if by_sentence and is_corpus(source):
        ngrams = Ngrams.concatenate([ngrams, _sentence_ngrams(texts, n)])
    if not len(ngrams.keys):
        where = f" in {', '.join(fields)}" if fields else ""
        raise UserError(
            f"{source.path} has no text of {MIN_WORDS} words or more{where}, so no overlap with "
            "it could be found. Check the file and --fields."
        )
    return list(item_ids), ngrams._replace(rows=text_items[ngrams.rows]), has_pairs


def _sentence_ngrams(texts: list[ItemText], n: int) -> Ngrams:
    """List the n-grams of each prose sentence of the documents. A short one is one n-gram."""
    sentences = [
        (row, sentence)
        for row, text in enumerate(texts)
        if not text.pair_unit
        for sentence in filter(is_prose, split_sentences(text.text))
    ]
    strings = pa.array([sentence for _, sentence in sentences], pa.large_string())
    ngrams = extract_ngrams(strings, n, np.ones(len(strings), bool))
    return ngrams._replace(rows=np.array([row for row, _ in sentences], np.int64)[ngrams.rows])


def _list_ngrams(texts: list[ItemText], n: int, has_pairs: bool, for_pairs: bool) -> Ngrams:
    """List the n-grams of a benchmark's strings. An entry of a word list only matches its equal."""
    strings = pa.array(["" if t.pair_unit == "word" else t.text for t in texts], pa.large_string())
    ngrams = extract_ngrams(strings, n, np.array([not text.is_choice for text in texts], bool))
    if not has_pairs and not for_pairs:
        return ngrams
    questions = ["" if text.is_choice else text.text for text in texts]
    units = [text.pair_unit for text in texts]
    return Ngrams.concatenate([ngrams, pair_references(questions, units, n, for_pairs)])
