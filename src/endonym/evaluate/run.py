"""`eval`: reads every task, and only then loads the model and scores each."""

from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack, closing

import orjson

from endonym.data.scores import Evaluation
from endonym.evaluate import findings
from endonym.evaluate.bits import Panel, mark_bits, read_panel
from endonym.evaluate.choices import mark_choices, ways_of
from endonym.evaluate.exam import Exam, set_exam
from endonym.evaluate.lookup import Task, find_tasks
from endonym.evaluate.marks import Marks
from endonym.evaluate.replies import mark_replies, markers_of, sampling_of
from endonym.evaluate.steps import Eval
from endonym.evaluate.subject import Subject, loaded, served, servers_of
from endonym.evaluate.totals import against_english, sum_up
from endonym.pipeline.cache import Cache
from endonym.pipeline.errors import UserError
from endonym.pipeline.job import Job
from endonym.pipeline.manifest import Outcome
from endonym.pipeline.sources import Source


def identity(step: Eval, sources: Sequence[Source]) -> list[str]:
    """The tasks' definitions, the files that those name, and the servers' models."""
    tasks = [f"{task.name} {task.identity()}" for task in find_tasks(step, sources)]
    return [*tasks, *(server.identity if server else "" for server in servers_of(step))]


def evaluate(step: Eval, job: Job) -> Outcome:
    tasks = find_tasks(step, job.sources["task"])
    papers, warnings = _read(tasks, step, job)
    server, judging = servers_of(step)
    with ExitStack() as stack:
        account = None
        if server or judging:
            from endonym.endpoint.asking import Account

            account = Account(step, stack.enter_context(closing(Cache(job.cache))))
        judge = served(step, judging, account) if account and judging else None
        subject = (
            served(step, server, account)
            if server and account
            else stack.enter_context(loaded(step, job))
        )
        marks = {paper.task.name: _mark(paper, subject, step, judge) for paper in papers}

    scores = {paper.task.name: sum_up(paper, marks[paper.task.name]) for paper in papers}
    copies: Counter[str] = Counter()
    for found in scores.values():  # the same items, asked in a second way, are another task
        copies[found.items_digest] += 1
        found.items_digest += "+" * (copies[found.items_digest] - 1)
    for task in (paper.task for paper in papers if paper.task.controls):
        own, english = marks[str(task.controls)], marks[task.name]
        scores[str(task.controls)].against_english = against_english(own, english)
    with (job.out / "items.jsonl").open("wb") as items:
        items.writelines(
            orjson.dumps({"task": name, **row}) + b"\n"
            for name in marks
            for row in marks[name].rows
        )
    evaluation = Evaluation(
        format_version=2,
        model=subject.name,
        model_digest=subject.digest,
        dtype=subject.dtype,
        context=subject.context,
        judge=judging and judging.model,
        tasks=scores,
    )
    (job.out / "scores.json").write_text(evaluation.model_dump_json(indent=1), encoding="utf-8")

    usage = account.usage() if account else None
    warnings += findings.trained_on(job.sources["model"], tasks)
    warnings += findings.doubts([paper.task for paper in papers], scores, marks)
    return Outcome(
        summary=findings.summary(evaluation, usage),
        warnings=warnings,
        tables=findings.tables(scores),
        results=evaluation.model_dump(mode="json") | ({"usage": usage} if usage else {}),
    )


def _read(tasks: list[Task], step: Eval, job: Job) -> tuple[list[Panel | Exam], list[str]]:
    """What can be scored, in order, and a warning for each task that cannot."""
    papers: dict[str, Panel | Exam] = {}
    warnings = []
    for task in sorted(tasks, key=lambda task: bool(task.controls)):
        if task.definition.kind != "bits":
            own = papers.get(task.controls or "") if task.is_added else None
            exam = set_exam(
                task, step, {i.id for i in own.items} if isinstance(own, Exam) else None
            )
            if exam.items:
                papers[task.name] = _checked(exam, step)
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
    elif (
        any(marker.check.use == "judge" for marker in markers_of(exam).values()) and not step.judge
    ):
        raise UserError(f"Task {exam.task.name} is judged writing. Name a server as --judge.")
    return exam


def _mark(paper: Panel | Exam, subject: Subject, step: Eval, judge: Subject | None) -> Marks:
    if isinstance(paper, Panel):
        return mark_bits(paper, subject)
    if paper.task.definition.kind == "choice":
        return mark_choices(paper, subject, step)
    return mark_replies(paper, subject, step, judge)
