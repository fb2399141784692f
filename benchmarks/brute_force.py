"""Deduplication by its definition: every pair's exact Jaccard similarity. It shares no code with
endonym, and reads text in the plainest way."""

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
    """Word 5-grams, for scripts with spaces."""
    view = unicodedata.normalize("NFKC", _INVISIBLE.sub("", _SYMBOL.sub(" ", text)))
    words = _WORD.findall(view.casefold()) or [text]
    return set(map(hash, zip(*(words[at:] for at in range(min(5, len(words)))), strict=False)))


def similar_pairs(texts: Sequence[str], threshold: float) -> dict[int, dict[int, float]]:
    """For each text, all the others that are at least `threshold` like it."""
    sets = [np.fromiter(shingle_set(text), np.int64) for text in texts]
    sizes = np.array([len(shingles) for shingles in sets])
    columns = np.unique(np.concatenate(sets), return_inverse=True)[1]
    bounds = np.append(0, np.cumsum(sizes))
    holds = sparse.csr_array((np.ones(len(columns), np.int32), columns, bounds))
    held_by = holds.T.tocsr()
    pairs: dict[int, dict[int, float]] = defaultdict(dict)
    for start in range(0, len(texts), 1000):
        shared = (holds[start : start + 1000] @ held_by).tocoo()
        rows = shared.row + start
        scores = shared.data / (sizes[rows] + sizes[shared.col] - shared.data)
        for at in np.flatnonzero((scores >= threshold) & (rows != shared.col)):
            pairs[int(rows[at])][int(shared.col[at])] = float(scores[at])
    return pairs


def longest_first(texts: Sequence[str]) -> list[int]:
    """The order in which endonym promises to prefer copies."""
    return sorted(range(len(texts)), key=lambda at: -len(texts[at]))


def removed(pairs: dict[int, dict[int, float]], order: Sequence[int]) -> set[int]:
    """The texts that resemble one kept before them."""
    kept: set[int] = set()
    for at in order:
        if kept.isdisjoint(pairs.get(at, ())):
            kept.add(at)
    return set(order) - kept


def _grade(source: str, ours: str, rensas: str, out: str) -> None:
    """Recall and precision of removals. rensa keeps the first copy, and is graded by that."""
    with Path(source).open("rb") as lines:
        texts = [json.loads(line)["text"] for line in lines]
    with Path(rensas).open("rb") as lines:
        kept = {int(json.loads(line)["id"]) for line in lines}
    rejected = pq.read_table(Path(ours, "rejected"))["id"].to_pylist()
    pairs = similar_pairs(texts, 0.72)
    grades = {}
    for name, found, truth in (
        ("endonym", set(map(int, rejected)), removed(pairs, longest_first(texts))),
        ("rensa", set(range(len(texts))) - kept, removed(pairs, range(len(texts)))),
    ):
        right = len(found & truth)
        grades[name] = {"recall": right / len(truth), "precision": right / len(found)}
    Path(out).write_text(json.dumps(grades))


if __name__ == "__main__":
    _grade(*sys.argv[1:])
