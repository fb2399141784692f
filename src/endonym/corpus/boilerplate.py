"""`boilerplate`: lines and paragraphs that many documents share, or that one keeps repeating."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numba import njit

from endonym.corpus.steps import Boilerplate
from endonym.data.corpus import open_corpus, with_unique_ids
from endonym.data.grouping import Room, database, string_keys
from endonym.data.shards import Shard
from endonym.data.writing import Drop, Verdicts, sift
from endonym.pipeline.job import Job
from endonym.pipeline.manifest import Outcome
from endonym.text.characters import characters
from endonym.text.layout import tidy
from endonym.text.ngrams import extend, mix, run_hash
from endonym.text.ragged import Ragged
from endonym.text.signature import WORD, weight, words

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
    files = [str(path) for path in job.map("Counting lines", _list_units, tasks)]
    with database(Room(job.memory, place), job.workers) as connection:
        # A document's own row has the key 0. Copies of a document count once.
        common = connection.execute(
            """WITH counts AS MATERIALIZED (
                SELECT key, scope, count(*) AS documents
                FROM (SELECT DISTINCT * FROM read_parquet($files))
                GROUP BY key, scope HAVING documents >= $least
            )
            SELECT key FROM counts AS line
            WHERE key != 0 AND (scope = 0 OR documents >= $share * (
                SELECT documents FROM counts WHERE key = 0 AND scope = line.scope
            )) ORDER BY key""",
            {"files": files, "least": step.min_documents, "share": step.min_share},
        ).fetchnumpy()["key"]
    np.save(place / "common.npy", common)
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
    table = shard.read(["text", "source"])
    units, scopes, sources = _units(table, step)
    documents = np.zeros(len(table), np.uint64)
    np.add.at(documents, units.row, units.key ^ scopes)
    columns = {
        "key": np.append(units.key, np.zeros_like(documents)),
        "scope": np.append(scopes, sources),
        "document": np.append(documents[units.row], documents),
    }
    pq.write_table(pa.table(columns), path, compression="none", use_dictionary=["scope"])
    return path


@dataclass
class _Cutter:
    step: Boilerplate
    common: Path

    def __call__(self, table: pa.Table) -> Verdicts:
        units = _units(table, self.step)[0]
        common = np.load(self.common, "r")
        shared = np.zeros(len(units.key), bool)
        if len(common):
            shared = common[np.searchsorted(common, units.key) % len(common)] == units.key
        gone: dict[int, dict[int, str]] = defaultdict(dict)
        for reason, chosen in (("repeated_line", self._echoes(units)), ("boilerplate", shared)):
            spans = (column[chosen].tolist() for column in units[:3])
            for row, first, after in zip(*spans, strict=True):
                gone[row] |= dict.fromkeys(range(first, after), reason)

        texts, drops, cuts = table["text"].to_pylist(), [], []
        for row, reasons in sorted(gone.items()):
            lines = texts[row].split("\n")
            texts[row] = tidy("\n".join(line for at, line in enumerate(lines) if at not in reasons))
            if not any(map(str.isalnum, texts[row])):
                drops.append(Drop(row, "boilerplate", {"lines": len(reasons)}))
            for reason in sorted(set(reasons.values())):
                cut = [lines[at] for at in sorted(reasons) if reasons[at] == reason]
                cuts.append(Drop(row, reason, {"lines": len(cut), "text": "\n".join(cut)}))
        return Verdicts(drops, cuts, {"text": texts})

    def _echoes(self, units: _Units) -> np.ndarray:
        """All but the first of a line that its own document repeats, as a running head."""
        keys = units.key + units.row.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
        _, firsts, which, counts = np.unique(keys, True, True, True)
        later = firsts[which] != np.arange(len(keys))
        often = counts[which] >= self.step.min_repeats
        return later & often & (units.weight >= _RUNNING_HEAD * WORD)
