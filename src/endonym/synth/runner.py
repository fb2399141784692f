"""Takes items through a teacher and on to the gates, or only counts what that would ask."""

from collections.abc import Callable, Iterable
from contextlib import ExitStack, closing
from itertools import compress

from endonym.client.dry_run import Estimate
from endonym.client.scheduler import Account, Errand
from endonym.client.settings import public_name
from endonym.pipeline.cache import Cache
from endonym.pipeline.errors import UserError
from endonym.pipeline.job import Job
from endonym.pipeline.manifest import Outcome
from endonym.pipeline.progress import progress, say, unseen
from endonym.synth.filters.language import Tongue
from endonym.synth.filters.rows import Gates, check_replies
from endonym.synth.output import Ledger, Made
from endonym.synth.rows import Fields, Item, Rejected
from endonym.synth.steps import Taught
from endonym.synth.teacher import Teacher
from endonym.synth.templates import Templates

_FOOLED = (
    "The judge passes nonsense that was planted to test it, so it cannot check the rows. "
    "Name a stronger model as --judges. By default, the teacher is the judge."
)


Items = Callable[[Teacher, Gates], Iterable[Item]]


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
    teacher = Teacher(step, Templates(job.sources["prompts"], tongue.name), tongue, estimate)
    with ExitStack() as stack:
        gates = stack.enter_context(closing(Gates(step, job)))
        errands = (_attempt(item, teacher) for item in items(teacher, gates))
        account = Account(step, stack.enter_context(closing(Cache(job.cache))))
        for named in () if estimate else step.models():
            teacher.server(named)  # a wrong name shows now, and not at the first repair
        doubts = _test_judges(teacher, account) if step.endpoint else []
        for doubt in doubts:
            say(f"  Warning: {doubt}")
        ledger, advance = Ledger(job, gates), stack.enter_context(progress("Asking", count))
        made = stack.enter_context(closing(account.results(errands, count, advance)))
        if estimate:
            return estimate.outcome(step, sum(1 for _ in made))
        then(ledger.write(made))
    outcome = ledger.outcome(step, tongue)
    outcome.warnings[:0] = doubts + account.warnings()
    outcome.results |= {"usage": account.usage(), **teacher.counts}
    if step.endpoint:
        outcome.summary += f"; {account.in_words()}"
    if kept := teacher.counts["wordings_in_english"]:
        outcome.warnings.append(
            f"The teacher failed to translate {kept} wordings, so those requests are in English. "
            "Give your own in --prompts."
        )
    return outcome


def _test_judges(teacher: Teacher, account: Account) -> list[str]:
    """Take the vote from each judge that passes nonsense, and return a warning for it.

    If no judge is left, the step stops: its rows would be accepted unchecked.
    """
    judges = teacher.judges
    tests = map(teacher.is_fooled, range(len(judges)))
    fooled = list(account.results(tests, len(judges), unseen))
    if all(fooled):
        raise UserError(_FOOLED)
    teacher.judges = [
        judge for judge, is_fooled in zip(judges, fooled, strict=True) if not is_fooled
    ]
    return [
        f"The judge {public_name(teacher.server(judge).model)} passes nonsense that was planted "
        "to test it, so only the others vote."
        for judge in compress(judges, fooled)
    ]


def _attempt(item: Item, teacher: Teacher) -> Errand[Made]:
    row = item.about | {"language": teacher.tongue.code}
    row |= {"teacher": teacher.name} if teacher.step.endpoint else {}
    try:
        row |= (yield from item.work) | {"kind": row["kind"]}
        if not teacher.estimate and "original" not in row:  # `translated` has checked its own
            check_replies(row, teacher.tongue)
    except Rejected as fault:
        return Made(row, fault.with_traceback(None))
    return Made(row, None)
