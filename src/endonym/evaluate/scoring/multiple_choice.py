"""Choice tasks: by the likelihood of each answer's text, of its letter, and by a written reply."""

import math
from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import Any

from endonym.checks.answers import LETTERS
from endonym.data.scores import Sample
from endonym.evaluate.backends import Subject
from endonym.evaluate.scoring.generative import mark_replies, sample_places
from endonym.evaluate.scoring.graders import Wanted
from endonym.evaluate.scoring.results import Marks, Measure
from endonym.evaluate.steps import Eval, Way
from endonym.evaluate.task.fewshot import Exam
from endonym.evaluate.task.items import Choice, Request
from endonym.evaluate.task.schema import Check
from endonym.evaluate.task.templates import without_cue
from endonym.pipeline.errors import UserError
from endonym.pipeline.progress import progress

_AT_ONCE = 2048  # items, whose tokens are all in memory
_BY_REPLY = {
    "checks": {"reply_acc": Check(use="letter", options="")},
    "max_tokens": 32,
    "may_run_on": True,  # the letter is often followed by the text of its choice
}


def ways_of(exam: Exam, step: Eval) -> list[Way]:
    """Choices that are letters already have only their text to be scored by."""
    ways = step.scoring or (("reply",) if step.is_served() else exam.task.definition.scoring)
    questions = [item.question for item in exam.items]
    if "reply" in ways and any(len(question.choices) > len(LETTERS) for question in questions):
        raise UserError(f"Task {exam.task.name} has more choices than there are letters.")
    lettered = all(question.lettered for question in questions) and not _are_letters(exam)
    return list(dict.fromkeys(way if lettered or way != "letter" else "text" for way in ways))


def _are_letters(exam: Exam) -> bool:
    return all(set(item.question.choices) <= set(LETTERS) for item in exam.items)


def mark_choices(exam: Exam, subject: Subject, step: Eval) -> Marks:
    questions: list[Choice] = [item.question for item in exam.items]
    marks = Marks(
        [{"id": item.id, "answer": item.question.answer, "scores": {}} for item in exam.items]
    )
    marks.conditions["shots"] = len(exam.shots[0])
    ways = ways_of(exam, step)
    if by_likelihood := [way for way in ways if way != "reply"]:
        _by_likelihood(exam, subject, by_likelihood, marks)
    if "reply" in ways:
        _by_reply(exam, subject, step, marks)
    chance = sum(1 / len(question.choices) for question in questions) / len(questions)
    # Always the same place, or always the same words, as in a task with fixed labels.
    golds = Counter(key for q in questions for key in (q.answer, q.choices[q.answer]))
    measure = Measure("share", chance, max(golds.values()) / len(questions))
    marks.measures = dict.fromkeys(marks.rows[0]["scores"], measure)
    return marks


def _by_likelihood(exam: Exam, subject: Subject, ways: Sequence[Way], marks: Marks) -> None:
    """An item's ways go through the model together, since they begin alike."""
    assert subject.scorer
    delimiter, found = exam.task.definition.delimiter, []
    with progress(exam.task.name, len(exam.items) * len(ways)) as advance:
        for at in range(0, len(exam.items), _AT_ONCE):
            some = zip(exam.items[at : at + _AT_ONCE], exam.shots[at:], strict=False)
            asked = [_ask(i.question, shots, way, delimiter) for i, shots in some for way in ways]
            found += subject.scorer().choices(asked, advance)
    if not all(math.isfinite(logprob) for one in found for logprob in one.logprobs):
        raise FloatingPointError
    marks.counts["shortened"] = 0
    for at, (item, row) in enumerate(zip(exam.items, marks.rows, strict=True)):
        own = dict(zip(ways, found[at * len(ways) : (at + 1) * len(ways)], strict=True))
        marks.counts["shortened"] += any(one.shortened for one in own.values())
        for way, (logprobs, _) in own.items():
            row["logprobs" if way == "text" else "letter_logprobs"] = logprobs
            for metric, values in _rankings(way, logprobs, item.question).items():
                best = [place for place, value in enumerate(values) if value == max(values)]
                row["scores"][metric] = (item.question.answer in best) / len(best)  # ties share
                marks.answers.setdefault(metric, []).append(LETTERS[best[0] % len(LETTERS)])
    marks.samples = [_sample(exam, marks.rows, at) for at in sample_places(exam)]


def _rankings(way: Way, logprobs: list[float], question: Choice) -> dict[str, list[float]]:
    if way == "letter":
        return {"letter_acc": logprobs}
    each = [logprob / len(text) for logprob, text in zip(logprobs, question.choices, strict=True)]
    return {"acc": logprobs, "acc_norm": each}


def _ask(question: Choice, shots: list[Choice], way: Way, delimiter: str) -> tuple[str, list[str]]:
    def form(one: Choice) -> tuple[str, list[str]]:
        if way == "letter":
            return one.lettered, [f" {letter}" for letter in LETTERS[: len(one.choices)]]
        return one.context, [delimiter + choice for choice in one.choices]

    worked = "".join(f"{form(shot)[0]}{form(shot)[1][shot.answer]}\n\n" for shot in shots)
    context, endings = form(question)
    return question.intro + worked + context, endings


def _sample(exam: Exam, rows: list[dict[str, Any]], at: int) -> Sample:
    question, logprobs = (
        exam.items[at].question,
        rows[at].get("logprobs") or rows[at]["letter_logprobs"],
    )
    chosen, right = (question.choices[n] for n in (logprobs.index(max(logprobs)), question.answer))
    return Sample(id=rows[at]["id"], prompt=question.context, answer=chosen, expected=right)


def _by_reply(exam: Exam, subject: Subject, step: Eval, marks: Marks) -> None:
    task = exam.task.asked_as(_BY_REPLY)
    request = partial(_as_request, are_letters=_are_letters(exam))
    items = [item._replace(question=request(item.question)) for item in exam.items]
    shots = [[request(shot) for shot in some] for some in exam.shots]
    written = mark_replies(Exam(task, items, shots), subject, step, None)
    each = len(written.rows) // len(items)
    for at, row in enumerate(marks.rows):
        own = written.rows[at * each : (at + 1) * each]
        row["replies"] = [one["reply"] for one in own]
        row["failures"] = [cause for one in own for cause in one["failures"]]
        row["scores"]["reply_acc"] = sum(one["scores"]["reply_acc"] for one in own) / each
    marks.answers |= written.answers
    marks.conditions |= written.conditions
    marks.counts = written.counts | {name: n for name, n in marks.counts.items() if n}
    marks.samples = written.samples


def _as_request(question: Choice, are_letters: bool) -> Request:
    base = question.intro + (question.context if are_letters else question.lettered)
    options, letter = question.choices, LETTERS[question.answer]
    if are_letters:
        options, letter = list(LETTERS[: LETTERS.index(max(options)) + 1]), options[question.answer]
    asking = {"role": "user", "content": f"{without_cue(base)}\n\nAnswer with the letter alone."}
    return Request("", [asking], base, [], letter, {"reply_acc": Wanted([letter], options, "", "")})
