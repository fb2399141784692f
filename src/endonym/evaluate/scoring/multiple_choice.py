"""Scores multiple-choice tasks, in up to three modes.

- `text`: by the log-likelihood of each choice's text (`acc` and `acc_norm`).
- `letter`: by the log-likelihood of each choice's letter, after a list of them (`letter_acc`).
- `reply`: by the letter in a generated reply (`reply_acc`). It is the only mode for a server.
"""

import math
from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import Any

from endonym.checks.answers import LETTERS
from endonym.data.scores import ExampleItem
from endonym.evaluate.backends import EvalModel
from endonym.evaluate.scoring.generative import report_sample_indices, score_generation
from endonym.evaluate.scoring.grading import Target
from endonym.evaluate.scoring.results import ItemScores, MetricInfo
from endonym.evaluate.steps import Eval, ScoringMode
from endonym.evaluate.task.fewshot import PreparedTask
from endonym.evaluate.task.items import ChoiceQuestion, GenerationQuestion
from endonym.evaluate.task.schema import GraderConfig
from endonym.evaluate.task.templates import strip_answer_cue
from endonym.pipeline.errors import UserError
from endonym.pipeline.progress import progress

_ITEMS_PER_CHUNK = 2048  # The tokens of a whole chunk are in memory at once.
_REPLY_MODE_OVERRIDES = {
    "checks": {"reply_acc": GraderConfig(use="letter", options="")},
    "max_tokens": 32,
    "may_run_on": True,  # The letter is often followed by the text of its choice.
}


def scoring_modes(prepared: PreparedTask, step: Eval) -> list[ScoringMode]:
    """Return the modes to score a task in: `--scoring`, or else the default for the model and task.

    `letter` becomes `text` if the choices are letters already, or if there are too many to letter.
    """
    modes = step.scoring or (("reply",) if step.is_served() else prepared.task.definition.scoring)
    questions = [item.question for item in prepared.items]
    if "reply" in modes and any(len(question.choices) > len(LETTERS) for question in questions):
        raise UserError(
            f"Task {prepared.task.name} has more choices than there are letters, so it cannot be "
            "scored by reply. Use a local model and --scoring text."
        )
    if _choices_are_letters(prepared) or not all(question.lettered for question in questions):
        modes = tuple("text" if mode == "letter" else mode for mode in modes)
    return list(dict.fromkeys(modes))


def score_multiple_choice(prepared: PreparedTask, model: EvalModel, step: Eval) -> ItemScores:
    """Score every item in each of the task's modes, and compute the task's baselines."""
    questions: list[ChoiceQuestion] = [item.question for item in prepared.items]
    scores = ItemScores(
        [{"id": item.id, "answer": item.question.answer, "scores": {}} for item in prepared.items]
    )
    scores.conditions["shots"] = len(prepared.shots[0])
    modes = scoring_modes(prepared, step)
    if likelihood_modes := [mode for mode in modes if mode != "reply"]:
        _score_by_loglikelihood(prepared, model, likelihood_modes, scores)
    if "reply" in modes:
        _score_by_generation(prepared, model, step, scores)
    chance = sum(1 / len(question.choices) for question in questions) / len(questions)
    # The majority baseline always picks one position, or one text (in a task with fixed labels).
    gold_counts = Counter(key for q in questions for key in (q.answer, q.choices[q.answer]))
    info = MetricInfo("share", chance, max(gold_counts.values()) / len(questions))
    scores.metrics = dict.fromkeys(scores.rows[0]["scores"], info)
    return scores


def build_loglikelihood_request(
    question: ChoiceQuestion, shots: list[ChoiceQuestion], mode: ScoringMode, delimiter: str
) -> tuple[str, list[str]]:
    """Return an item's few-shot context, and the continuation to score for each choice."""

    def zero_shot(q: ChoiceQuestion) -> tuple[str, list[str]]:
        if mode == "letter":
            return q.lettered, [f" {letter}" for letter in LETTERS[: len(q.choices)]]
        return q.context, [delimiter + choice for choice in q.choices]

    examples = ""
    for shot in shots:
        context, continuations = zero_shot(shot)
        examples += f"{context}{continuations[shot.answer]}\n\n"
    context, continuations = zero_shot(question)
    return question.intro + examples + context, continuations


def _choices_are_letters(prepared: PreparedTask) -> bool:
    return all(set(item.question.choices) <= set(LETTERS) for item in prepared.items)


def _score_by_loglikelihood(
    prepared: PreparedTask, model: EvalModel, modes: Sequence[ScoringMode], scores: ItemScores
) -> None:
    """Fill in `scores` for the `text` and `letter` modes.

    An item's requests for both modes are sent together, so their common prefix is computed once.
    """
    assert model.load_scorer
    delimiter, results = prepared.task.definition.delimiter, []
    with progress(prepared.task.name, len(prepared.items) * len(modes)) as advance:
        for start in range(0, len(prepared.items), _ITEMS_PER_CHUNK):
            chunk = slice(start, start + _ITEMS_PER_CHUNK)
            requests = [
                build_loglikelihood_request(item.question, shots, mode, delimiter)
                for item, shots in zip(prepared.items[chunk], prepared.shots[chunk], strict=True)
                for mode in modes
            ]
            results += model.load_scorer().score_choices(requests, advance)
    if not all(math.isfinite(logprob) for result in results for logprob in result.logprobs):
        raise FloatingPointError
    scores.counts["shortened"] = 0
    for i, (item, row) in enumerate(zip(prepared.items, scores.rows, strict=True)):
        item_results = results[i * len(modes) : (i + 1) * len(modes)]
        if any(result.shortened for result in item_results):
            scores.counts["shortened"] += 1
        for mode, (logprobs, _) in zip(modes, item_results, strict=True):
            row["logprobs" if mode == "text" else "letter_logprobs"] = logprobs
            for metric, values in _choice_values(mode, logprobs, item.question).items():
                best = [choice for choice, value in enumerate(values) if value == max(values)]
                # Tied choices split the point, so that ties favour no position.
                row["scores"][metric] = 1 / len(best) if item.question.answer in best else 0.0
                scores.predictions.setdefault(metric, []).append(LETTERS[best[0] % len(LETTERS)])
    scores.samples = [
        _report_sample(prepared.items[i].question, scores.rows[i])
        for i in report_sample_indices(prepared)
    ]


def _choice_values(
    mode: ScoringMode, logprobs: list[float], question: ChoiceQuestion
) -> dict[str, list[float]]:
    """Return, for each of the mode's metrics, the values by which it ranks the choices."""
    if mode == "letter":
        return {"letter_acc": logprobs}
    per_character = [
        logprob / len(choice) for logprob, choice in zip(logprobs, question.choices, strict=True)
    ]
    return {"acc": logprobs, "acc_norm": per_character}


def _report_sample(question: ChoiceQuestion, row: dict[str, Any]) -> ExampleItem:
    logprobs = row.get("logprobs") or row["letter_logprobs"]
    return ExampleItem(
        id=row["id"],
        prompt=question.context,
        answer=question.choices[logprobs.index(max(logprobs))],
        expected=question.choices[question.answer],
    )


def _score_by_generation(
    prepared: PreparedTask, model: EvalModel, step: Eval, scores: ItemScores
) -> None:
    """Fill in `scores` for the `reply` mode, by running the task as a generation task."""
    task = prepared.task.with_definition(_REPLY_MODE_OVERRIDES)
    convert = partial(_to_generation_question, choices_are_letters=_choices_are_letters(prepared))
    items = [item._replace(question=convert(item.question)) for item in prepared.items]
    shots = [[convert(shot) for shot in item_shots] for item_shots in prepared.shots]
    generated = score_generation(PreparedTask(task, items, shots), model, step, None)
    per_item = len(generated.rows) // len(items)
    for i, row in enumerate(scores.rows):
        samples = generated.rows[i * per_item : (i + 1) * per_item]
        row["replies"] = [sample["reply"] for sample in samples]
        row["failures"] = [cause for sample in samples for cause in sample["failures"]]
        row["scores"]["reply_acc"] = sum(s["scores"]["reply_acc"] for s in samples) / per_item
    scores.predictions |= generated.predictions
    scores.conditions |= generated.conditions
    scores.counts = generated.counts | {key: count for key, count in scores.counts.items() if count}
    scores.samples = generated.samples


def _to_generation_question(
    question: ChoiceQuestion, choices_are_letters: bool
) -> GenerationQuestion:
    if choices_are_letters:  # The context already lists the options.
        base = question.intro + question.context
        options = list(LETTERS[: LETTERS.index(max(question.choices)) + 1])
        letter = question.choices[question.answer]
    else:
        base = question.intro + question.lettered
        options, letter = question.choices, LETTERS[question.answer]
    content = f"{strip_answer_cue(base)}\n\nAnswer with the letter alone."
    targets = {"reply_acc": Target([letter], options, "", "")}
    return GenerationQuestion("", [{"role": "user", "content": content}], base, [], letter, targets)
