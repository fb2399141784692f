"""Writes what became of every row, and counts it."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import orjson

from endonym.data.corpus import GENERATED
from endonym.data.corpus_writer import heavy_losses
from endonym.data.records import Rejection
from endonym.data.rejections import describe, tally_of
from endonym.pipeline.errors import Unfinished
from endonym.pipeline.job import Job
from endonym.pipeline.manifest import KEPT, Outcome, Table, Tally
from endonym.synth.filters.language import Tongue
from endonym.synth.filters.rows import Gates
from endonym.synth.rows import UNKNOWN, Fields, Rejected
from endonym.synth.steps import Gated
from endonym.text.batching import by_size

BATCH = 64


class Made(NamedTuple):
    row: Fields
    fault: Rejected | None


class Ledger:
    """Every row goes to `data.jsonl` or to `rejected.jsonl`, and is counted."""

    def __init__(self, job: Job, gates: Gates) -> None:
        self._job, self._gates = job, gates
        self.tally = Tally()
        self.licenses: set[str] = set()
        self.kinds: dict[str, Counter[str]] = defaultdict(Counter)

    def write(self, made: Iterable[Made]) -> Iterator[Fields]:
        """Gives the rows that were kept."""
        out = self._job.out
        with (out / GENERATED).open("wb") as data, (out / "rejected.jsonl").open("wb") as others:
            for batch in by_size(made, lambda _: 1, BATCH):
                verdicts = iter(self._gates.verdicts([row for row, fault in batch if not fault]))
                rejections = []
                kept: dict[str, Counter[str]] = defaultdict(Counter)
                for row, early in batch:
                    fault = early or next(verdicts)
                    self.kinds[row["kind"]][fault.reason if fault else KEPT] += 1
                    if fault:
                        why = {"reason": fault.reason, "evidence": fault.evidence}
                        others.write(orjson.dumps(row | why, str) + b"\n")
                        named = str(row["id"]), row["source"]
                        rejections.append(Rejection(*named, fault.reason, fault.evidence))
                    else:
                        data.write(orjson.dumps(row, str) + b"\n")
                        kept[row["source"]][KEPT] += 1
                        self.licenses.add(row["license"])
                        yield row
                self.tally = Tally.sum([self.tally, tally_of(rejections), Tally(sources=kept)])

    def outcome(self, step: Gated, tongue: Tongue) -> Outcome:
        tally = self.tally
        dropped = ", ".join(f"{count:,} {reason}" for reason, count in tally.dropped.items())
        if not tally.kept:
            reason = next(iter(tally.dropped))
            raise Unfinished(
                f"None of {tally.read:,} rows was accepted: {dropped}. The most were "
                f"{describe(reason, tally.examples[reason][0])} "
                f"All are in {self._job.out / 'rejected.jsonl'}."
            )
        warnings = {
            "No benchmark was named with --against, so none is guarded.": not step.against,
            "Some rows have no licence. Give one with --license.": UNKNOWN in self.licenses,
        }
        rows: list[list[str | int | float | None]] = [
            [kind, fates.total(), fates[KEPT], fates[KEPT] / fates.total()]
            for kind, fates in self.kinds.items()
        ]
        kinds = Table(title="Rows", columns=["kind", "tried", "accepted", "share"], rows=rows)
        return Outcome(
            summary=f"accepted {tally.kept:,} of {tally.read:,} rows"
            + (f"; rejected {dropped}" if dropped else ""),
            warnings=[*filter(warnings.get, warnings), *tongue.warnings(), *heavy_losses(tally)],
            tables=[kinds],
            documents=tally,
            licenses=sorted(self.licenses - {UNKNOWN}),
            results={"kinds": self.kinds},
        )
