"""`boilerplate`: cuts lines and paragraphs that many documents share, and running heads.

One document keeps each shared line or paragraph, so no text is lost from the corpus as a whole.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numba import njit

from endonym.corpus.boilerplate.verse import is_running_head, verse_lines
from endonym.corpus.steps import Boilerplate
from endonym.data.corpus import open_corpus, with_unique_ids
from endonym.data.corpus_writer import Drop, Verdicts, sift
from endonym.data.grouping import Room, database, parquet_stream, string_keys
from endonym.data.origins import origins_of, uniform, with_originals
from endonym.data.shards import Shard
from endonym.pipeline.job import Job
from endonym.pipeline.manifest import Outcome
from endonym.text.characters import characters
from endonym.text.dedup_normalize import WORD, weight, words
from endonym.text.ngrams import extend, mix, run_hash
from endonym.text.ragged import Ragged
from endonym.text.whitespace import tidy

_RUNNING_HEAD = 3  # words; less is a table's cell


class _Units(NamedTuple):
    """A shard's lines, and its paragraphs of several lines."""

    row: np.ndarray
    first: np.ndarray
    """The number of its first line in its document."""
    after: np.ndarray
    weight: np.ndarray
    key: np.ndarray


def boilerplate(step: Boilerplate, job: Job) -> Outcome:
    """Count in DuckDB how many different documents hold each unit, then cut the common ones."""
    corpus = with_unique_ids(job, open_corpus(job, job.sources["corpus"]))
    place = job.place("lines")
    tasks = [(shard, step, place / f"{n}.parquet") for n, shard in enumerate(corpus.shards)]
    files = job.map("Counting lines", _list_units, tasks)
    with database(Room(job.memory, place), job.workers) as connection:
        connection.register("units", parquet_stream(files))
        # A document's own row has the key 0. Copies of a document count once.
        common = connection.execute(
            """WITH counts AS MATERIALIZED (
                SELECT key, scope, count(*) AS documents, min(rank) AS keeper
                FROM (
                    SELECT key, scope, min(rank) AS rank FROM units
                    GROUP BY key, scope, document
                )
                GROUP BY key, scope HAVING documents >= $least
            )
            SELECT key, keeper FROM counts AS line
            WHERE key != 0 AND (scope = 0 OR documents >= $share * (
                SELECT documents FROM counts WHERE key = 0 AND scope = line.scope
            )) ORDER BY key""",
            {"least": step.min_documents, "share": step.min_share},
        ).fetchnumpy()
    np.save(place / "common.npy", [common["key"], common["keeper"]])
    return sift(job, corpus, "Cutting", _Cutter(step, place / "common.npy"), in_python=True)[0]


def _units(table: pa.Table, step: Boilerplate) -> tuple[_Units, np.ndarray, np.ndarray]:
    """The units, each one's scope and each document's source.

    A long unit counts across the corpus, and its scope is 0. A short one counts within its source.
    """
    found = _Units(*map(np.concatenate, zip(*_units_by_slice(table), strict=True)))
    sources = string_keys(table["source"]) | np.uint64(1)
    scopes = np.where(found.weight >= step.min_words * WORD, np.uint64(0), sources[found.row])
    return found._replace(key=found.key ^ scopes), scopes, sources


def _units_by_slice(table: pa.Table) -> Iterator[_Units]:
    done = 0
    for texts in characters(table["text"]):
        starts = np.sort(np.append(texts.offsets, np.flatnonzero(texts.values == ord("\n")) + 1))
        lines = words(Ragged(texts.values, starts))
        facts = np.empty((2 * len(starts), 4), np.int64)
        keys = np.empty(2 * len(starts), np.uint64)
        count = _find_units(
            *lines, np.searchsorted(starts, texts.offsets, "right") - 1, facts, keys
        )
        row, first, after, weights = facts[:count].T
        yield _Units(row + done, first, after, weights, keys[:count])
        done += len(texts.offsets) - 1


@njit(cache=True, nogil=True)
def _find_units(
    hashes: np.ndarray, bounds: np.ndarray, firsts: np.ndarray, facts: np.ndarray, keys: np.ndarray
) -> int:
    """A line without words ends a paragraph. A paragraph's key ignores where it was wrapped."""
    count = 0
    for row in range(len(firsts) - 1):
        top, opened, run, total = firsts[row], firsts[row], np.uint64(0), 0
        for line in range(top, firsts[row + 1] + 1):
            size = bounds[line + 1] - bounds[line] if line < firsts[row + 1] else 0
            if size:
                own = 0
                for word in hashes[bounds[line] : bounds[line + 1]]:
                    run, own = extend(run, word), own + weight(word)
                facts[count] = row, line - top, line + 1 - top, own
                keys[count] = mix(run_hash(hashes, bounds[line], size))
                count, total = count + 1, total + own
                continue
            if line - opened > 1:
                facts[count] = row, opened - top, line - top, total
                keys[count] = mix(run)
                count += 1
            opened, run, total = line + 1, np.uint64(0), 0
    return count


def _list_units(shard: Shard, step: Boilerplate, path: Path) -> Path:
    table = shard.read(["text", "source", "metadata"])
    units, scopes, sources = _units(table, step)
    documents = np.zeros(len(table), np.uint64)
    np.add.at(documents, units.row, units.key ^ scopes)
    ranks = _ranks(table)
    columns = {
        "key": np.append(units.key, np.zeros_like(documents)),
        "scope": np.append(scopes, sources),
        "document": np.append(documents[units.row], documents),
        "rank": np.append(ranks[units.row], ranks),
    }
    pq.write_table(pa.table(columns), path, compression="none", use_dictionary=["scope"])
    return path


def _ranks(table: pa.Table) -> np.ndarray:
    """Of the documents that share a unit, the one of lowest rank keeps it.

    All units use one ranking, so a text that has many near copies stays whole in one of them.
    First come the documents that `split` is last to hold out, so the kept copy is trained on.
    """
    from_the_middle = np.abs(uniform(origins_of(table).document) - 0.5)
    ties = string_keys(table["text"]) >> np.uint64(32)
    return (from_the_middle * 2**32).astype(np.uint64) << np.uint64(32) | ties


@dataclass
class _Cutter:
    step: Boilerplate
    common: Path

    def __call__(self, table: pa.Table) -> Verdicts:
        units = _units(table, self.step)[0]
        common, keepers = np.load(self.common, "r")
        shared, keeps = np.zeros((2, len(units.key)), bool)
        if len(common):
            at = np.searchsorted(common, units.key) % len(common)
            shared = common[at] == units.key
            keeps = shared & (keepers[at] == _ranks(table)[units.row])
        repeated = self._repeated(units)

        texts, drops, cuts = table["text"].to_pylist(), [], []
        bounds = np.searchsorted(units.row, np.arange(len(texts) + 1))
        for row in np.unique(units.row[(shared & ~keeps) | repeated]).tolist():
            own, lines = slice(*bounds[row : row + 2]), texts[row].split("\n")
            some = _Units(*(column[own] for column in units))
            if not (reasons := _lines_to_cut(lines, some, shared[own], keeps[own], repeated[own])):
                continue
            texts[row] = tidy("\n".join(line for at, line in enumerate(lines) if at not in reasons))
            if not any(map(str.isalnum, texts[row])):
                drops.append(Drop(row, "boilerplate", {"lines": len(reasons)}))
            for reason in sorted(set(reasons.values())):
                cut = [lines[at] for at in sorted(reasons) if reasons[at] == reason]
                cuts.append(Drop(row, reason, {"lines": len(cut), "text": "\n".join(cut)}))
        return Verdicts(drops, cuts, {"text": texts, "metadata": with_originals(table)})

    def _repeated(self, units: _Units) -> np.ndarray:
        """The units that their own document holds often enough to be running heads."""
        keys = units.key + units.row.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
        _, which, counts = np.unique(keys, return_inverse=True, return_counts=True)
        return (counts[which] >= self.step.min_repeats) & (units.weight >= _RUNNING_HEAD * WORD)


def _lines_to_cut(
    lines: list[str], units: _Units, shared: np.ndarray, keeps: np.ndarray, repeated: np.ndarray
) -> dict[int, str]:
    """For one document, the reason for each line that goes."""

    def covered(chosen: np.ndarray) -> list[int]:
        spans = zip(units.first[chosen].tolist(), units.after[chosen].tolist(), strict=True)
        return [at for first, after in spans for at in range(first, after)]

    is_line = units.after - units.first == 1
    sizes, keys = np.zeros(len(lines)), np.zeros(len(lines), np.uint64)
    sizes[units.first[is_line]] = units.weight[is_line] / WORD
    keys[units.first[is_line]] = units.key[is_line]

    reasons: dict[int, str] = {}
    order = np.flatnonzero(repeated)[np.argsort(units.key[repeated], kind="stable")]
    if len(order):
        starts = np.flatnonzero(units.key[order][1:] != units.key[order][:-1]) + 1
        for start, end in pairwise([0, *starts, len(order)]):
            places = order[start:end]
            if is_running_head(sizes, units.first[places], units.after[places]):
                reasons |= dict.fromkeys(covered(places[1:]), "repeated_line")
    if (shared & ~keeps).any():
        stays = {*covered(keeps), *verse_lines(lines, sizes.tolist(), keys.tolist())}
        reasons |= {at: "boilerplate" for at in covered(shared) if at not in stays}
    return reasons
