"""Tasks that need a written reply: asks each model in its own format, and marks what it says."""

from collections import Counter

import numpy as np

from endonym.checks.mt_metrics import signature
from endonym.data.conversations import Prompt, Reply, Sampling, manifest_of
from endonym.data.scores import FAILURES, GRADING, Sample
from endonym.evaluate.backends import Subject
from endonym.evaluate.scoring.failures import failures_of
from endonym.evaluate.scoring.graders import Mark, Marker
from endonym.evaluate.scoring.judge import REFUSED, judged
from endonym.evaluate.scoring.results import Marks, Measure
from endonym.evaluate.statistics import value_of
from endonym.evaluate.steps import Eval
from endonym.evaluate.task.fewshot import Exam, pick
from endonym.evaluate.task.items import Request
from endonym.pipeline.errors import UserError
from endonym.pipeline.progress import progress

SCORE = "score"
"""The metric that weighs the others."""
_SAMPLES = 3


def markers_of(exam: Exam) -> dict[str, Marker]:
    """The checks that apply to any item."""
    task, found = exam.task, {}
    for name, check in task.definition.checks.items():
        if wanted := [i.question.wanted[name] for i in exam.items if name in i.question.wanted]:
            try:
                found[name] = Marker(check, task.lang and task.lang.code, wanted)
            except ValueError as error:
                raise UserError(f"Task {task.name}: {error}.") from None
    if not found:
        raise UserError(f"Task {task.name}: none of its checks applies to any item.")
    return found


def sampling_of(exam: Exam, step: Eval) -> Sampling:
    own = exam.task.definition
    if own.temperature is None:
        return Sampling(step.temperature, step.top_p, step.repeat_penalty)
    return Sampling(own.temperature, own.top_p, own.repeat_penalty)


def sample_places(exam: Exam) -> list[int]:
    """A few items to show, the same ones for every model, whether it got them right or not."""
    return pick([item.id for item in exam.items], _SAMPLES)


def mark_replies(exam: Exam, subject: Subject, step: Eval, judge: Subject | None) -> Marks:
    sampling = sampling_of(exam, step)
    seeds = range(step.seed, step.seed + step.samples) if sampling.temperature else range(1)
    prompts = [
        _prompt(exam, item.question, shots, subject.is_chat, step)._replace(
            sampling=sampling, seed=seed
        )
        for item, shots in zip(exam.items, exam.shots, strict=True)
        for seed in seeds
    ]
    with progress(exam.task.name, len(prompts)) as advance:
        replies = subject.replies(prompts, advance)
    asked = [(item, seed) for item in exam.items for seed in seeds]
    shown = [shots for shots in exam.shots for _ in seeds]
    failures = [
        failures_of(reply, prompt, item.question, shots, exam.task.definition)
        for reply, prompt, (item, _), shots in zip(replies, prompts, asked, shown, strict=True)
    ]
    marks = Marks(
        [
            {
                "id": item.id,
                "sample": seed,
                "reply": reply.text,
                "cut_off": reply.cut_off,
                "failures": causes,
                "scores": {},
            }
            for (item, seed), reply, causes in zip(asked, replies, failures, strict=True)
        ],
        conditions={
            "shots": len(exam.shots[0]),
            "format": "chat" if subject.is_chat else "base",
            "system": step.system,
            "max_tokens": prompts[0].max_tokens,
            **sampling._asdict(),
            "seeds": list(seeds),
            "grading": GRADING,
        },
        counts={
            "replies": len(replies),
            "failed": sum(map(bool, failures)),
            **{cause: sum(cause in causes for causes in failures) for cause in FAILURES},
            "stopped": sum(
                reply.cut_off and "cut_off" not in causes
                for reply, causes in zip(replies, failures, strict=True)
            ),
            "shortened": sum(reply.shortened for reply in replies),
        },
    )
    _mark(exam, [item.question for item, _ in asked], replies, judge, marks)
    for at in sample_places(exam):
        (name, _, question), reply = exam.items[at], replies[at * len(seeds)].text
        said = question.messages[-1]["content"] if subject.is_chat else question.base
        marks.samples.append(Sample(id=name, prompt=said, answer=reply, expected=question.example))
    return marks


def _prompt(exam: Exam, asked: Request, shots: list[Request], is_chat: bool, step: Eval) -> Prompt:
    definition, system = exam.task.definition, asked.system or step.system
    limit = step.max_tokens or definition.max_tokens
    if is_chat:
        messages = [{"role": "system", "content": system}] if system else []
        for shot in shots:
            messages += [*shot.messages, {"role": "assistant", "content": shot.example}]
        return Prompt([*messages, *asked.messages], "", asked.tools, limit, definition.stop)
    parts = [system, manifest_of(asked.tools) if asked.tools else ""]
    parts += [f"{shot.base} {shot.example}" for shot in shots]
    text = "\n\n".join([*filter(None, parts), asked.base])
    return Prompt((), text, (), limit, (*definition.stop, *definition.base_stop))


def _mark(
    exam: Exam, asked: list[Request], replies: list[Reply], judge: Subject | None, marks: Marks
) -> None:
    markers = markers_of(exam)
    weights = {name: m.check.weight for name, m in markers.items() if m.check.weight}
    marks.measures = {SCORE: Measure()} if weights else {}
    unread: set[int] = set()
    for name, marker in markers.items():
        places = [at for at, question in enumerate(asked) if name in question.wanted]
        found: list[Mark | None]
        if marker.check.use == "judge":
            assert judge
            marks.conditions["judge"] = judge.name
            sound = [
                Reply("") if r["failures"] else one
                for r, one in zip(marks.rows, replies, strict=True)
            ]
            found = judged(
                judge.replies, [(asked[at], asked[at].wanted[name], sound[at]) for at in places]
            )
            for key, mark in (("unjudged", None), ("judge_refused", REFUSED)):
                marks.counts[key] = marks.counts.get(key, 0) + found.count(mark)
        else:
            found = [marker.mark(replies[at].text, asked[at].wanted[name]) for at in places]
        for at, mark in zip(places, found, strict=True):
            if mark:
                score = mark.score if isinstance(mark.score, list) else float(mark.score)
                if failures := marks.rows[at]["failures"]:
                    score = marker.worst(asked[at].wanted[name])
                marks.rows[at]["scores"][name] = score
                was_read = not failures or (
                    "refused" not in failures and marker.check.use != "judge"
                )
                unread.update([at] if was_read and mark.answer is None else [])
                if mark.answer:
                    marks.rows[at].setdefault("answers", {})[name] = mark.answer
        marks.measures[name] = _measure(marker)
        if not marks.answers:  # the first check stands for the task
            said = zip(places, found, strict=True)
            marks.answers[name] = [(m and m.answer) or replies[at].text for at, m in said]
    marks.counts["unread"] = len(unread)
    for scores in (row["scores"] for row in marks.rows):
        if parts := [name for name in weights if name in scores]:
            scores[SCORE] = float(
                np.average([scores[n] for n in parts], 0, [weights[n] for n in parts])
            )


def _measure(marker: Marker) -> Measure:
    """Without options to pick from, chance is the right answer of an item drawn at random."""
    grader, wanted = marker.grader, marker.wanted
    if grader.scale in ("chrf", "bleu"):
        others = zip(wanted[1:], wanted, strict=False)
        counts = [grader.mark(other.ideal(), own, marker).score for other, own in others]
        chance = (
            float(value_of(grader.scale, np.sum(counts, 0, keepdims=True))[0]) if counts else None
        )
        return Measure(grader.scale, chance, None, signature(grader.scale, marker.tokenizer))
    if not grader.right_answer:
        return Measure(grader.scale)
    golds = Counter(map(grader.right_answer, wanted)).values()
    chance = sum(count * (count - 1) for count in golds) / max(len(wanted) * (len(wanted) - 1), 1)
    if grader.needs == "options":
        chance = sum(len(one.expect) / len(one.options) for one in wanted) / len(wanted)
    return Measure(grader.scale, chance, max(golds) / len(wanted))
