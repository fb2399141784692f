"""`eval`: reads every task, and only then loads the model and scores each."""

from collections.abc import Sequence
from dataclasses import replace

from endonym.data.scores import FORMAT_VERSION, Evaluation, write_evaluation
from endonym.evaluate import diagnostics as findings
from endonym.evaluate.backends import Subject, servers_of, subjects
from endonym.evaluate.contamination import overlap_with_training
from endonym.evaluate.scoring.aggregate import sum_up
from endonym.evaluate.scoring.bits_per_byte import Panel, mark_bits, read_panel
from endonym.evaluate.scoring.generative import mark_replies, markers_of, sampling_of
from endonym.evaluate.scoring.multiple_choice import mark_choices, ways_of
from endonym.evaluate.scoring.results import Marks
from endonym.evaluate.steps import Eval
from endonym.evaluate.task.fewshot import Exam, set_exam
from endonym.evaluate.task.registry import ENGLISH, Task, find_tasks
from endonym.pipeline.errors import UserError
from endonym.pipeline.job import Job
from endonym.pipeline.manifest import Outcome
from endonym.pipeline.sources import Source
from endonym.text.languages import language_name


def identity(step: Eval, sources: Sequence[Source]) -> list[str]:
    """The tasks' definitions, the files that those name, and the servers' models."""
    tasks = [f"{task.name} {task.identity()}" for task in find_tasks(step, sources)]
    return [*tasks, *(server.identity if server else "" for server in servers_of(step))]


def evaluate(step: Eval, job: Job) -> Outcome:
    tasks = _renamed(find_tasks(step, job.sources["task"]), step.language_name)
    papers, warnings = _read(tasks, step, job)
    texts = {paper.task.name: paper.texts for paper in papers}
    overlap = overlap_with_training(job, [] if step.is_served() else job.sources["model"], texts)
    with subjects(step, job) as (subject, judge, account):
        marks = {paper.task.name: _mark(paper, subject, step, judge) for paper in papers}
    scores = sum_up(papers, marks, overlap.items)

    evaluation = Evaluation(
        format_version=FORMAT_VERSION,
        model=subject.name,
        model_digest=subject.digest,
        dtype=subject.dtype,
        context=subject.context,
        judge=judge.name if judge else None,
        tasks=scores,
    )
    write_evaluation(job.out, evaluation, {name: some.rows for name, some in marks.items()})

    usage = account.usage() if account else None
    warnings += overlap.warnings + (account.warnings() if account else [])
    warnings += findings.doubts([paper.task for paper in papers], scores, marks)
    return Outcome(
        summary=findings.summary(evaluation, usage),
        warnings=warnings,
        tables=findings.tables(scores),
        results=evaluation.model_dump(mode="json") | ({"usage": usage} if usage else {}),
    )


def _renamed(tasks: list[Task], name: str | None) -> list[Task]:
    """Give the tasks' language this name in their prompts. English keeps its own."""
    if not name:
        return tasks
    codes = {task.lang.code for task in tasks if task.lang} - {ENGLISH}
    if len(codes) != 1:
        raise UserError(
            "--language-name needs tasks in one language besides English, and these have "
            f"{', '.join(sorted(codes)) or 'none'}. Run eval once for each language."
        )
    return [
        replace(task, lang=task.lang._replace(name=name))
        if task.lang and task.lang.code in codes
        else task
        for task in tasks
    ]


def _read(tasks: list[Task], step: Eval, job: Job) -> tuple[list[Panel | Exam], list[str]]:
    """What can be scored, in order, and a warning for each task that cannot."""
    papers: dict[str, Panel | Exam] = {}
    warnings = []
    for task in sorted(tasks, key=lambda task: bool(task.controls)):
        if task.definition.kind != "bits":
            own = papers.get(task.controls or "") if task.is_added else None
            only = {item.id for item in own.items} if isinstance(own, Exam) else None
            exam = set_exam(task, step, only)
            if exam.skipped:
                warnings.append(
                    f"{task.name}: bad rows were skipped, {len(exam.skipped):,} in all. "
                    f"The first is {exam.skipped[0]}"
                )
            if exam.items:
                papers[task.name] = _checked(exam, step)
                warnings += _weak_language_check(exam)
            else:
                warnings.append(f"{task.controls} has no control: no English item has its ids.")
        elif step.is_served():
            warnings.append(f"{task.name} is left out: a server gives no bits per byte.")
        else:
            papers[task.name] = read_panel(task, step, job)
    if not papers:
        raise UserError("A server gives no bits per byte, and there is no other task.")
    exams = [paper for paper in papers.values() if isinstance(paper, Exam)]
    if step.samples > 1 and not any(sampling_of(exam, step).temperature for exam in exams):
        raise UserError("Greedy replies are all the same. Give --samples a --temperature.")
    return [papers[task.name] for task in tasks if task.name in papers], warnings


def _checked(exam: Exam, step: Eval) -> Exam:
    if exam.task.definition.kind == "choice":
        ways_of(exam, step)
    elif "judge" in {marker.check.use for marker in markers_of(exam).values()} and not step.judge:
        raise UserError(f"Task {exam.task.name} is judged writing. Name a server as --judge.")
    return exam


def _weak_language_check(exam: Exam) -> list[str]:
    """A warning if a reply in English would pass for the task's language."""
    markers = markers_of(exam) if exam.task.definition.kind == "reply" else {}
    return [
        f"{exam.task.name}: its {name} check cannot tell {language_name(marker.language)} from "
        "English, so English replies pass it. Give it more items in the language, or read the "
        "replies in items.jsonl."
        for name, marker in markers.items()
        if marker.check.use == "language" and marker.reply_language.takes_english()
    ]


def _mark(paper: Panel | Exam, subject: Subject, step: Eval, judge: Subject | None) -> Marks:
    if isinstance(paper, Panel):
        return mark_bits(paper, subject)
    if paper.task.definition.kind == "choice":
        return mark_choices(paper, subject, step)
    return mark_replies(paper, subject, step, judge)
