"""Writes a corpus: what is kept, what is dropped, and an account of both that adds up."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from endonym.data.corpus import Corpus, licenses_in
from endonym.data.documents import EXCERPT, SCHEMA
from endonym.data.records import NOTHING_LOST, Rejection
from endonym.data.rejections import REJECTED, RejectionLog, describe
from endonym.data.shards import Shard, store
from endonym.pipeline.errors import UserError
from endonym.pipeline.job import Job
from endonym.pipeline.manifest import KEPT, Outcome, Tally

_NAMED_SOURCES = 5


class Drop(NamedTuple):
    """Why a row of a shard, or a passage of its text, goes."""

    row: int
    reason: str
    evidence: dict[str, Any]


class Verdicts(NamedTuple):
    """What a step decides for one shard."""

    drops: Sequence[Drop] = ()
    cuts: Sequence[Drop] = ()
    """Passages that were taken out. The evidence holds their text."""
    columns: dict[str, Any] | None = None
    """New values for the rows that stay."""
    counts: Counter[Any] | None = None
    """Whatever else the step counts."""


class Written(NamedTuple):
    """What became of one shard."""

    tally: Tally
    cuts: Tally
    counts: Counter[Any]
    licenses: set[str]
    files: list[Path]


Judge = Callable[[pa.Table], Verdicts]


def sift(
    job: Job,
    corpus: Corpus,
    label: str,
    judge: Judge,
    in_python: bool = False,
    remedies: dict[str, str] | None = None,
) -> tuple[Outcome, Counter[Any]]:
    """Write the corpus as `judge` decides for each shard, and give the sum of its counts too."""
    tasks = [(shard, judge, job.out, number) for number, shard in enumerate(corpus.shards)]
    written = job.map(label, _sift_shard, tasks, in_python)
    return finish_corpus(job, corpus, written, remedies), sum_counts(w.counts for w in written)


def sum_counts(counters: Iterable[Counter[Any]]) -> Counter[Any]:
    """The counts of several shards together."""
    total: Counter[Any] = Counter()
    for counter in counters:
        total.update(counter)
    return total


def _sift_shard(shard: Shard, judge: Judge, out: Path, number: int) -> Written:
    table = shard.read()
    return write_shard(table, judge(table), out, number)


def write_shard(
    table: pa.Table,
    verdicts: Verdicts,
    out: Path,
    number: int,
    parts: dict[str, np.ndarray] | None = None,
) -> Written:
    """Write dropped rows to `rejected/`, cut passages to `cut/` and the rest to `data/`.

    With `parts`, a mask for each name, the rest go to `NAME/data/`.
    """
    name = f"{number:05}.parquet"
    keep = np.ones(len(table), bool)
    keep[[drop.row for drop in verdicts.drops]] = False
    rejected = _log(table, verdicts.drops, out / "rejected" / name)
    cut = _log(table, [cut for cut in verdicts.cuts if keep[cut.row]], out / "cut" / name)
    for column, values in (verdicts.columns or {}).items():
        table = table.set_column(SCHEMA.names.index(column), column, pa.array(values, pa.string()))

    tallies, licenses, files = [rejected.tally], set(), rejected.files() + cut.files()
    for part, mask in (parts or {"": keep}).items():
        if len(kept := table.filter(mask & keep) if verdicts.drops or parts else table):
            files.append(out / part / "data" / name)
            store(kept, files[-1])
            counts = kept["source"].value_counts().to_pylist()
            tallies.append(Tally(sources={c["values"]: {KEPT: c["counts"]} for c in counts}))
            licenses.update(licenses_in(kept))
    return Written(Tally.sum(tallies), cut.tally, verdicts.counts or Counter(), licenses, files)


def _log(table: pa.Table, drops: Sequence[Drop], path: Path) -> RejectionLog:
    """Evidence that quotes no text of its own gets the start of the document's."""
    with RejectionLog(path) as log:
        if drops:
            chosen = np.zeros(len(table), bool)
            chosen[[drop.row for drop in drops]] = True
            gone = table.select(["id", "source", "text"]).filter(chosen)  # `take` copies it all
            excerpts = pc.utf8_slice_codeunits(gone["text"], 0, EXCERPT)
            ids, sources, texts = (c.to_pylist() for c in (gone["id"], gone["source"], excerpts))
            places = (np.cumsum(chosen) - 1).tolist()
            for row, reason, evidence in drops:
                at = places[row]
                evidence.setdefault("text", texts[at])
                log.add(Rejection(ids[at], sources[at], reason, evidence))
    return log


def finish_corpus(
    job: Job, corpus: Corpus, written: Sequence[Written], remedies: dict[str, str] | None = None
) -> Outcome:
    """Check that nothing vanished and that something is left, and say what happened.

    `remedies` holds advice for a reason that drops most of the corpus.
    """
    judged = Tally.sum(shard.tally for shard in written)
    if judged.read != corpus.starts()[-1]:
        raise RuntimeError(f"{corpus.starts()[-1]} documents came in, but {judged.read} went out")
    tally = Tally.sum([corpus.unread, judged])
    advice = [
        text for why, text in (remedies or {}).items() if 2 * tally.dropped.get(why, 0) > tally.read
    ]
    if not tally.kept:
        reason = next(iter(judged.dropped))
        raise UserError(
            f"Nothing is left of {tally.read:,} documents: {tally.dropped[reason]:,} were dropped "
            f"as {describe(reason, tally.examples[reason][0])}. {' '.join(advice)}".strip()
        )
    if not tally.dropped:  # so that `rejected/*.parquet` always opens
        (job.out / "rejected").mkdir(exist_ok=True)
        pq.write_table(REJECTED.empty_table(), job.out / "rejected" / "00000.parquet")
    _write_card(job.out)

    cuts = Tally.sum(shard.cuts for shard in written)
    summary = f"kept {tally.kept:,} of {tally.read:,} documents"
    for verb, counted in (("dropped", tally), ("cut from them", cuts)):
        if counted.dropped:
            summary += f"; {verb} " + ", ".join(
                f"{n:,} {why}" for why, n in counted.dropped.items()
            )
    return Outcome(
        summary=summary,
        passages=cuts if cuts.dropped else None,
        warnings=[*unread_warnings([corpus]), *heavy_losses(tally), *advice],
        documents=tally,
        licenses=sorted({name for shard in written for name in shard.licenses}),
    )


def unread_warnings(corpora: Iterable[Corpus]) -> list[str]:
    """A line for each kind of record that could not be read."""
    unread = Tally.sum(corpus.unread for corpus in corpora)
    return [
        f"{count:,} rejected as {describe(reason, unread.examples[reason][0])}."
        for reason, count in unread.dropped.items()
        if reason not in NOTHING_LOST
    ]


def heavy_losses(tally: Tally) -> list[str]:
    sizes = {source: sum(fates.values()) for source, fates in tally.sources.items()}
    losses = [
        f"{source} ({size - kept:,} of {size:,})"
        for source, size in sorted(sizes.items(), key=lambda pair: -pair[1])
        if 2 * (kept := tally.sources[source].get(KEPT, 0)) < size
    ]
    if len(losses) > _NAMED_SOURCES:
        losses[_NAMED_SOURCES:] = [f"and {len(losses) - _NAMED_SOURCES:,} more in the manifest"]
    return [f"Sources that lost over half: {', '.join(losses)}."] if losses else []


def _write_card(out: Path) -> None:
    """Tell `datasets.load_dataset` which files are the data. It would mix the rejected in."""
    parts = {folder.parent.name: f"{folder.parent.name}/data" for folder in out.glob("*/data")}
    files = "".join(
        f"  - split: {part}\n    path: {folder}/*.parquet\n"
        for part, folder in sorted((parts or {"train": "data"}).items())
    )
    (out / "README.md").write_text(
        f"---\nconfigs:\n- config_name: default\n  data_files:\n{files}---\n\n"
        "A corpus made by endonym. `manifest.json` says how, and `rejected/` what was dropped.\n"
    )
