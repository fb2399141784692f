"""Takes items through a teacher and the gates, and writes what became of each."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing
from typing import NamedTuple

import orjson

from endonym.data.corpus import GENERATED
from endonym.data.records import Rejection
from endonym.data.rejections import describe, tally_of
from endonym.data.writing import heavy_losses
from endonym.endpoint.asking import Account, Errand
from endonym.endpoint.estimate import Estimate
from endonym.endpoint.server import Refused
from endonym.pipeline.cache import Cache
from endonym.pipeline.errors import Unfinished
from endonym.pipeline.job import Job
from endonym.pipeline.manifest import KEPT, Outcome, Table, Tally
from endonym.pipeline.progress import progress, say, unseen
from endonym.synth.gates import Gates, Tongue, check_replies
from endonym.synth.rows import UNKNOWN, Fields, Item, Rejected
from endonym.synth.steps import Gated, Taught
from endonym.synth.teacher import Teacher
from endonym.synth.templates import Templates
from endonym.text.batching import by_size

BATCH = 64
_FOOLED = (
    "A judge passes nonsense that was planted to test it, so its verdicts mean nothing. "
    "Use stronger --judges, and do not train on these rows."
)


class Made(NamedTuple):
    row: Fields
    fault: Rejected | None


Items = Callable[[Teacher, Gates], Iterable[Item]]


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


def teach(
    step: Taught,
    job: Job,
    tongue: Tongue,
    items: Items,
    count: int,
    then: Callable[[Iterable[Fields]], object] = lambda rows: sum(1 for _ in rows),
) -> Outcome:
    """`then` is handed the accepted rows as they come."""
    estimate = Estimate() if job.dry else None
    teacher = Teacher(step, Templates(job.sources["prompts"], step.language), tongue, estimate)
    with ExitStack() as stack:
        gates = stack.enter_context(closing(Gates(step, job)))
        errands = (_attempt(item, teacher) for item in items(teacher, gates))
        account = Account(step, stack.enter_context(closing(Cache(job.cache))))
        for named in () if estimate else step.models():
            teacher.server(named)  # a wrong name shows now, and not at the first repair
        seats = range(max(1, len(step.judges)) if step.endpoint else 0)
        doubts = [_FOOLED] * any(
            list(account.results(map(teacher.is_fooled, seats), len(seats), unseen))
        )
        for doubt in doubts:
            say(f"  Warning: {doubt}")
        ledger, advance = Ledger(job, gates), stack.enter_context(progress("Asking", count))
        made = stack.enter_context(closing(account.results(errands, count, advance)))
        if estimate:
            return estimate.outcome(step, sum(1 for _ in made))
        then(ledger.write(made))
    outcome = ledger.outcome(step, tongue)
    outcome.warnings[:0] = doubts
    outcome.results |= {"usage": account.usage(), **teacher.counts}
    if step.endpoint:
        outcome.summary += f"; {account.in_words()}"
    if kept := teacher.counts["wordings_in_english"]:
        outcome.warnings.append(
            f"The teacher failed to translate {kept} wordings, so those requests are in English. "
            "Give your own in --prompts."
        )
    return outcome


def _attempt(item: Item, teacher: Teacher) -> Errand[Made]:
    row = item.about | {"language": teacher.tongue.code}
    row |= {"teacher": teacher.name} if teacher.step.endpoint else {}
    try:
        row |= (yield from item.work) | {"kind": row["kind"]}
        if not teacher.estimate and "original" not in row:  # a translation has been, in its repair
            check_replies(row, teacher.tongue)
    except Rejected as fault:
        return Made(row, fault.with_traceback(None))
    except Refused as error:
        return Made(row, Rejected("refused_by_server", str(error).partition(": ")[2]))
    return Made(row, None)
