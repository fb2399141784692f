"""The `eval` step. It reads and validates every task, then loads the model and scores them."""

from collections.abc import Sequence
from dataclasses import replace

from endonym.data.pairs import ENGLISH
from endonym.data.scores import FORMAT_VERSION, Evaluation, write_evaluation
from endonym.evaluate.backends import EvalModel, create_clients, open_models
from endonym.evaluate.contamination import find_contamination
from endonym.evaluate.diagnostics import score_warnings
from endonym.evaluate.scoring.aggregate import aggregate
from endonym.evaluate.scoring.bits_per_byte import TextTask, prepare_text_task, score_bits_per_byte
from endonym.evaluate.scoring.generative import bind_graders, sampling_settings, score_generation
from endonym.evaluate.scoring.multiple_choice import score_multiple_choice, scoring_modes
from endonym.evaluate.scoring.results import ItemScores
from endonym.evaluate.steps import Eval
from endonym.evaluate.summary import score_tables, summary_line
from endonym.evaluate.task.fewshot import PreparedTask, prepare_task
from endonym.evaluate.task.registry import Task, find_tasks
from endonym.pipeline.errors import UserError
from endonym.pipeline.job import Job
from endonym.pipeline.manifest import StepResult
from endonym.pipeline.sources import Source
from endonym.text.languages import language_name


def eval_key_parts(step: Eval, sources: Sequence[Source]) -> list[str]:
    """Return what the step's cache key must cover besides its settings and inputs.

    That is each task's definition and files, and the models that the servers are running.
    """
    tasks = [f"{task.name} {task.content_digest()}" for task in find_tasks(step, sources)]
    return [*tasks, *(client.identity if client else "" for client in create_clients(step))]


def evaluate(step: Eval, job: Job) -> StepResult:
    """Score the model on every task, and write `scores.json` and `items.jsonl`."""
    tasks = _with_language_name(find_tasks(step, job.sources["task"]), step.language_name)
    prepared_tasks, warnings = _prepare_tasks(tasks, step, job)
    texts = {prepared.task.name: prepared.texts for prepared in prepared_tasks}
    contamination = find_contamination(job, [] if step.is_served() else job.sources["model"], texts)
    with open_models(step, job) as (model, judge, scheduler):
        item_scores = {
            prepared.task.name: _score_task(prepared, model, step, judge)
            for prepared in prepared_tasks
        }
        for task_items in item_scores.values():
            if quantization := model.quantization("replies" in task_items.counts):
                task_items.conditions["quantization"] = quantization
    scores = aggregate(prepared_tasks, item_scores, contamination.items)

    evaluation = Evaluation(
        format_version=FORMAT_VERSION,
        model=model.name,
        model_digest=model.digest,
        dtype=model.dtype,
        context=model.context,
        judge=judge.name if judge else None,
        tasks=scores,
    )
    rows = {name: task_items.rows for name, task_items in item_scores.items()}
    write_evaluation(job.out, evaluation, rows)

    usage = scheduler.usage() if scheduler else None
    warnings += contamination.warnings + (scheduler.warnings() if scheduler else [])
    warnings += score_warnings([prepared.task for prepared in prepared_tasks], scores, item_scores)
    return StepResult(
        summary=summary_line(evaluation, usage),
        warnings=warnings,
        tables=score_tables(scores),
        results=evaluation.model_dump(mode="json") | ({"usage": usage} if usage else {}),
    )


def _with_language_name(tasks: list[Task], name: str | None) -> list[Task]:
    """Apply `--language-name` to the tasks that are not in English."""
    if not name:
        return tasks
    codes = {task.lang.code for task in tasks if task.lang} - {ENGLISH}
    if len(codes) != 1:
        raise UserError(
            "--language-name needs tasks in exactly one language besides English, but these have "
            f"{', '.join(sorted(codes)) or 'none'}. Run eval once for each language."
        )
    return [
        replace(task, lang=task.lang._replace(name=name))
        if task.lang and task.lang.code in codes
        else task
        for task in tasks
    ]


def _prepare_tasks(
    tasks: list[Task], step: Eval, job: Job
) -> tuple[list[TextTask | PreparedTask], list[str]]:
    """Load the items of the tasks that can be scored. Return them in order, and any warnings."""
    by_name: dict[str, TextTask | PreparedTask] = {}
    warnings = []
    # English controls come last, because they are restricted to the items of their main tasks.
    for task in sorted(tasks, key=lambda task: bool(task.control_for)):
        if task.definition.kind == "bits":
            if step.is_served():
                warnings.append(f"{task.name} is left out: a server gives no bits per byte.")
            else:
                by_name[task.name] = prepare_text_task(task, step, job)
            continue
        main = by_name.get(task.control_for or "") if task.is_implicit else None
        only_ids = {item.id for item in main.items} if isinstance(main, PreparedTask) else None
        prepared = prepare_task(task, step, only_ids)
        if prepared.skipped:
            warnings.append(
                f"{task.name}: bad rows were skipped, {len(prepared.skipped):,} in all. "
                f"The first is {prepared.skipped[0]}"
            )
        if not prepared.items:
            warnings.append(
                f"{task.control_for} has no English control, because no English item has the "
                "same id as one of its items."
            )
            continue
        _require_scorable(prepared, step)
        by_name[task.name] = prepared
        warnings += _weak_language_check_warnings(prepared)
    if not by_name:
        raise UserError(
            "There is nothing to score: all the tasks are scored in bits per byte, which a server "
            "cannot give. Use a local model, or add a multiple-choice or generation task."
        )
    is_sampled = any(
        sampling_settings(prepared, step).temperature
        for prepared in by_name.values()
        if isinstance(prepared, PreparedTask)
    )
    if step.samples > 1 and not is_sampled:
        raise UserError(
            "--samples needs a --temperature above 0, because greedy decoding gives the same "
            "reply every time."
        )
    return [by_name[task.name] for task in tasks if task.name in by_name], warnings


def _require_scorable(prepared: PreparedTask, step: Eval) -> None:
    """Raise now, before the model is loaded, if the task cannot be scored with these settings."""
    if prepared.task.definition.kind == "choice":
        scoring_modes(prepared, step)
        return
    needs_judge = any(grader.config.use == "judge" for grader in bind_graders(prepared).values())
    if needs_judge and not step.judge:
        raise UserError(
            f"Task {prepared.task.name} is graded by a judge model. Name its server with --judge."
        )


def _weak_language_check_warnings(prepared: PreparedTask) -> list[str]:
    """Warn about each language grader of the task that an English reply would pass."""
    graders = bind_graders(prepared) if prepared.task.definition.kind == "reply" else {}
    return [
        f"{prepared.task.name}: its {name} check cannot tell {language_name(grader.language)} from "
        "English, so English replies pass it. Give it more items in the language, or read the "
        "replies in items.jsonl."
        for name, grader in graders.items()
        if grader.config.use == "language" and grader.language_check.accepts_english()
    ]


def _score_task(
    prepared: TextTask | PreparedTask, model: EvalModel, step: Eval, judge: EvalModel | None
) -> ItemScores:
    if isinstance(prepared, TextTask):
        return score_bits_per_byte(prepared, model)
    if prepared.task.definition.kind == "choice":
        return score_multiple_choice(prepared, model, step)
    return score_generation(prepared, model, step, judge)
