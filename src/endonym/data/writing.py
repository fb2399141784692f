"""Writes a corpus: what is kept, what is dropped, and an account of both that adds up."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from endonym.data.corpus import Corpus, licenses_in
from endonym.data.documents import EXCERPT
from endonym.data.records import NOTHING_LOST, Rejection
from endonym.data.rejections import REJECTED, RejectionLog, describe
from endonym.data.shards import store
from endonym.pipeline.errors import UserError
from endonym.pipeline.job import Job
from endonym.pipeline.manifest import KEPT, Outcome, Tally

_NAMED_SOURCES = 5


class Drop(NamedTuple):
    """A verdict on one row of a shard."""

    row: int
    reason: str
    evidence: dict[str, Any]


class Written(NamedTuple):
    """What became of one shard."""

    tally: Tally
    licenses: set[str]
    files: list[Path]


def write_shard(
    table: pa.Table,
    drops: Sequence[Drop],
    out: Path,
    number: int,
    parts: dict[str, np.ndarray] | None = None,
) -> Written:
    """Write a shard's dropped rows to `rejected/`, and the rest to `data/`.

    `drops` are in the order of their rows. With `parts`, a mask for each name, the rest go
    to `NAME/data/`.
    """
    name = f"{number:05}.parquet"
    keep = np.ones(len(table), bool)
    with RejectionLog(out / "rejected" / name) as log:
        if drops:
            keep[[drop.row for drop in drops]] = False
            gone = table.select(["id", "source", "text"]).filter(~keep)  # `take` copies it all
            excerpts = pc.utf8_slice_codeunits(gone["text"], 0, EXCERPT)
            columns = (column.to_pylist() for column in (gone["id"], gone["source"], excerpts))
            for drop, id_, source, text in zip(drops, *columns, strict=True):
                log.add(Rejection(id_, source, drop.reason, {**drop.evidence, "text": text}))

    tallies, licenses, files = [log.tally], set(), log.files()
    for part, mask in (parts or {"": keep}).items():
        if len(kept := table.filter(mask & keep) if drops or parts else table):
            files.append(out / part / "data" / name)
            store(kept, files[-1])
            counts = kept["source"].value_counts().to_pylist()
            tallies.append(Tally(sources={c["values"]: {KEPT: c["counts"]} for c in counts}))
            licenses.update(licenses_in(kept))
    return Written(Tally.sum(tallies), licenses, files)


def finish_corpus(job: Job, corpus: Corpus, written: Sequence[Written]) -> Outcome:
    """Check that nothing vanished and that something is left, and say what happened."""
    judged = Tally.sum(shard.tally for shard in written)
    if judged.read != corpus.starts()[-1]:
        raise RuntimeError(f"{corpus.starts()[-1]} documents came in, but {judged.read} went out")
    tally = Tally.sum([corpus.unread, judged])
    if not tally.kept:
        reason = next(iter(judged.dropped))
        raise UserError(
            f"Nothing is left of {tally.read:,} documents: {tally.dropped[reason]:,} were dropped "
            f"as {describe(reason, tally.examples[reason][0])}."
        )
    if not tally.dropped:  # so that `rejected/*.parquet` always opens
        (job.out / "rejected").mkdir(exist_ok=True)
        pq.write_table(REJECTED.empty_table(), job.out / "rejected" / "00000.parquet")
    _write_card(job.out)

    reasons = ", ".join(f"{count:,} {reason}" for reason, count in tally.dropped.items())
    return Outcome(
        summary=f"kept {tally.kept:,} of {tally.read:,} documents"
        + (f"; dropped {reasons}" if reasons else ""),
        warnings=[*unread_warnings([corpus]), *_heavy_losses(tally)],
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


def _heavy_losses(tally: Tally) -> list[str]:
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
