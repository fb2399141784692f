"""Run a teacher step: generate each item's row, filter the rows and write them."""

from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import ExitStack, closing
from functools import partial

from endonym.client.base import ChatClient
from endonym.client.connect import connect, open_teacher
from endonym.client.dry_run import DryRunClient
from endonym.client.scheduler import RequestScheduler
from endonym.pipeline.cache import Cache
from endonym.pipeline.job import Job
from endonym.pipeline.manifest import StepResult
from endonym.pipeline.model_licenses import model_licenses, with_inherited
from endonym.pipeline.progress import print_status, progress
from endonym.synth.filters.language import LanguageFilter
from endonym.synth.filters.rows import OverlapFilter, check_replies
from endonym.synth.output import RowWriter
from endonym.synth.rows import WEAK_TEACHER, CheckedRow, Row, RowRejected, Skill, WorkItem
from endonym.synth.steps import TeacherStep
from endonym.synth.teacher import TEACHER, Teacher
from endonym.synth.teacher_checks import check_judges, check_questions, check_translation
from endonym.synth.templates import PromptLibrary
from endonym.synth.translate.sentences import SentenceTranslator


def _discard(rows: Iterable[Row]) -> None:
    for _ in rows:
        pass


def run_teacher_step(
    step: TeacherStep,
    job: Job,
    language: LanguageFilter,
    make_items: Callable[[Teacher, OverlapFilter], Iterable[WorkItem]],
    count: int,
    consume_rows: Callable[[Iterable[Row]], None] = _discard,
    may_be_empty: bool = False,
    round_trip: Sequence[str] = (),
    skills: Collection[Skill] = (Skill.WRITES,),
) -> StepResult:
    """Generate, filter and write the rows of `count` items. A dry run only estimates the cost.

    `consume_rows` gets the accepted rows as they are written, and must read them all. Without
    `--pairs`, the teacher is measured by translating `round_trip` into English and back. It is
    also tested on the other `skills` that the items need.
    """
    prompts = PromptLibrary(job.sources["prompts"], language.name)
    dry_run = DryRunClient() if job.dry_run else None
    with ExitStack() as stack:
        overlap_filter = stack.enter_context(closing(OverlapFilter(step, job)))
        # Connect to every model now, so that a wrong name does not show only at the first retry.
        names = dict.fromkeys(step.models())
        clients = {name: dry_run or _connect(step, job, name, stack) for name in names}
        batch_size = max((client.batch_size for client in clients.values()), default=0)
        cache = stack.enter_context(closing(Cache(job.cache)))
        scheduler = RequestScheduler(step, cache, batch_size)
        translator = SentenceTranslator.for_teacher(job, language, prompts)
        teacher = Teacher(step, prompts, translator, scheduler, clients)
        scores = None
        if step.has_teacher and not dry_run:
            scores = check_translation(teacher, scheduler, job, round_trip)
            if Skill.ASKS in skills and teacher.can(Skill.ASKS):
                check_questions(teacher, scheduler)
        judge_warnings = check_judges(teacher, scheduler, skills)
        for warning in judge_warnings:
            print_status(f"  Warning: {warning}")

        advance = stack.enter_context(progress("Generating", count))
        items = make_items(teacher, overlap_filter)
        inherited = [name for source in job.sources["teacher"] for name in model_licenses(source)]
        skipped: dict[str, str] = {}
        rows = scheduler.map(
            partial(_generate_row, teacher, inherited, skipped), items, count, advance
        )
        stack.enter_context(closing(rows))
        if dry_run:
            return dry_run.result(step, sum(1 for _ in rows))
        writer = RowWriter(job, overlap_filter)
        consume_rows(writer.write(rows))

    # A local teacher may be too weak for anything, and that must not stop a recipe.
    result = writer.result(step, language, may_be_empty or bool(step.teacher or skipped))
    skip_warnings = [f"Skipped the {kind} rows. {cause}" for kind, cause in skipped.items()]
    result.warnings[:0] = skip_warnings + judge_warnings + scheduler.warnings()
    result.licenses = sorted({*result.licenses, *inherited})
    if scores:
        scores.add_to(result)
    elif step.teacher and step.language != "eng":
        result.warnings.append(
            f"How well the teacher knows {language.name} was not measured. Give human "
            "translations that it was not trained on as --pairs."
        )
    result.results |= {"usage": scheduler.usage(), **teacher.counts}
    if step.servers():
        result.summary += f"; {scheduler.usage_summary()}"
    if untranslated := teacher.counts["wordings_in_english"]:
        result.warnings.append(
            f"The teacher failed to translate {untranslated} instruction templates, so those "
            "requests are in English. Give your own wordings.toml in --prompts."
        )
    return result


def _connect(step: TeacherStep, job: Job, model: str, stack: ExitStack) -> ChatClient:
    if model == TEACHER:
        return stack.enter_context(open_teacher(step, job))
    address = step.address(model)
    return connect(address, step.key_variable_for(address))


async def _generate_row(
    teacher: Teacher, inherited_licenses: list[str], skipped: dict[str, str], item: WorkItem
) -> CheckedRow:
    """Generate one row, and check its replies. A rejection is returned, not raised.

    If the teacher is too weak for the row, `skipped` gets the cause under the row's kind.
    """
    row = item.metadata | {"language": teacher.language.code}
    if weakness := teacher.weaknesses.get(item.skill):
        skipped[row["kind"]] = weakness
        return CheckedRow(row, RowRejected(WEAK_TEACHER, weakness))
    # A teacher that can write also translates the instructions of the rows that a script makes.
    if teacher.can(Skill.WRITES if item.skill is Skill.NONE else item.skill):
        row["teacher"] = teacher.clients[TEACHER].name
    try:
        row |= await item.generate() | {"kind": row["kind"]}
        if row.get("teacher"):
            row["license"] = with_inherited(row["license"], inherited_licenses)
        else:  # The generator says that people wrote all of this row.
            row.pop("teacher", None)
        is_translation = "original" in row  # `translate_with_retries` has checked those.
        if not teacher.is_dry_run and not is_translation:
            check_replies(row, teacher.language)
    except RowRejected as rejection:
        # Without its traceback, the rejection does not keep the procedure's variables in memory.
        return CheckedRow(row, rejection.with_traceback(None))
    return CheckedRow(row, None)
