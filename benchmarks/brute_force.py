"""A brute-force reference for deduplication: the exact Jaccard similarity of every pair.

It shares no code with endonym, and normalises text in the simplest possible way.
"""

import json
import sys
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import regex
from scipy import sparse

_INVISIBLE = regex.compile(r"[\p{Default_Ignorable_Code_Point}՞՛՜՟]")
_WORD = regex.compile(r"[\p{L}\p{N}][\p{L}\p{N}\p{M}]*|[+×÷\p{Sc}]")
_SYMBOL = regex.compile(r"(?![+×÷\p{Sc}])[\p{S}ʼ]")


def shingle_set(text: str) -> set[int]:
    """Return the hashes of a text's word 5-grams. This works only for scripts with spaces."""
    normalized = unicodedata.normalize("NFKC", _INVISIBLE.sub("", _SYMBOL.sub(" ", text)))
    words = _WORD.findall(normalized.casefold()) or [text]
    return set(map(hash, zip(*(words[i:] for i in range(min(5, len(words)))), strict=False)))


def similar_pairs(texts: Sequence[str], threshold: float) -> dict[int, dict[int, float]]:
    """Return, for each text, the others whose Jaccard similarity with it reaches `threshold`."""
    sets = [np.fromiter(shingle_set(text), np.int64) for text in texts]
    sizes = np.array([len(shingles) for shingles in sets])
    columns = np.unique(np.concatenate(sets), return_inverse=True)[1]
    bounds = np.append(0, np.cumsum(sizes))
    incidence = sparse.csr_array((np.ones(len(columns), np.int32), columns, bounds))
    transposed = incidence.T.tocsr()
    pairs: dict[int, dict[int, float]] = defaultdict(dict)
    for start in range(0, len(texts), 1000):
        intersections = (incidence[start : start + 1000] @ transposed).tocoo()
        rows = intersections.row + start
        scores = intersections.data / (sizes[rows] + sizes[intersections.col] - intersections.data)
        for i in np.flatnonzero((scores >= threshold) & (rows != intersections.col)):
            pairs[int(rows[i])][int(intersections.col[i])] = float(scores[i])
    return pairs


def longest_first(texts: Sequence[str]) -> list[int]:
    """Return the indices in the order in which endonym prefers to keep duplicates."""
    return sorted(range(len(texts)), key=lambda i: -len(texts[i]))


def removed(pairs: dict[int, dict[int, float]], order: Sequence[int]) -> set[int]:
    """Return the texts that duplicate one that was kept earlier in `order`."""
    kept: set[int] = set()
    for i in order:
        if kept.isdisjoint(pairs.get(i, ())):
            kept.add(i)
    return set(order) - kept


def _grade(source: str, ours: str, rensas: str, out: str) -> None:
    """Write the recall and precision of the removals by endonym and by rensa.

    rensa keeps the first copy rather than the longest, so its reference does the same.
    """
    with Path(source).open("rb") as lines:
        texts = [json.loads(line)["text"] for line in lines]
    with Path(rensas).open("rb") as lines:
        kept = {int(json.loads(line)["id"]) for line in lines}
    rejected = pq.read_table(Path(ours, "rejected"))["id"].to_pylist()
    pairs = similar_pairs(texts, 0.72)
    grades = {}
    for name, removals, truth in (
        ("endonym", set(map(int, rejected)), removed(pairs, longest_first(texts))),
        ("rensa", set(range(len(texts))) - kept, removed(pairs, range(len(texts)))),
    ):
        true_positives = len(removals & truth)
        grades[name] = {
            "recall": true_positives / len(truth),
            "precision": true_positives / len(removals),
        }
    Path(out).write_text(json.dumps(grades))


if __name__ == "__main__":
    _grade(*sys.argv[1:])
