"""A task's items as they will be asked: the sample, and each one's worked examples."""

import random
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

from endonym.checks.answers import normal
from endonym.evaluate.steps import Eval
from endonym.evaluate.task.items import Choice, Item, read_questions
from endonym.evaluate.task.registry import Task
from endonym.evaluate.task.templates import without_cue
from endonym.pipeline.digests import digest
from endonym.pipeline.errors import UserError

SEED = 1234  # lm-eval's
_ANSWER_IS_THE_TEXT = {"chrf", "bleu", "repair"}


class Exam(NamedTuple):
    task: Task
    items: list[Item]
    shots: list[list[Any]]
    """For each item, the questions that are shown before it with their answers."""
    skipped: Sequence[str] = ()
    """The problem with each row that could not be used."""

    def items_digest(self) -> str:
        return digest([(item.id, item.question) for item in self.items])

    @property
    def texts(self) -> list[str]:
        """Each item as it would stand in a document: without instructions or wrong choices."""
        definition, questions = self.task.definition, [item.question for item in self.items]
        if definition.kind == "choice":
            return [
                without_cue(q.context) + definition.delimiter + q.choices[q.answer]
                if definition.delimiter
                else q.context + q.choices[q.answer]
                for q in questions
            ]
        if {check.use for check in definition.checks.values()} & _ANSWER_IS_THE_TEXT:
            return [question.example for question in questions]
        prompts = [question.messages[-1]["content"].split("\n\n") for question in questions]
        counts = Counter(part for parts in prompts for part in set(parts))
        most = max(1, len(prompts) // 2)
        return ["\n".join([p for p in parts if counts[p] <= most] or parts) for parts in prompts]


def set_exam(task: Task, step: Eval, only: set[str] | None = None) -> Exam:
    """An English control takes `only` the ids that its task has."""
    definition = task.definition
    items, skipped = read_questions(task, task.data, definition.keep)
    shots: list[list[Any]] = [[] for _ in items]
    if count := task.shots_in(step):
        pool = items
        if task.examples or definition.keep_example is not None:
            keep = True if definition.keep_example is None else definition.keep_example
            pool, _ = read_questions(task, task.examples or task.data, keep)
        shots = list(_draw(task, items, pool, count))
    chosen = [at for at, item in enumerate(items) if only is None or item.id in only]
    if step.limit:
        chosen = [chosen[at] for at in pick([items[at].id for at in chosen], step.limit)]
    return Exam(task, [items[at] for at in chosen], [shots[at] for at in chosen], skipped)


def pick(keys: list[str], count: int) -> list[int]:
    """The places of `count` keys, in order. Digests decide, so every model meets the same ones."""
    return sorted(sorted(range(len(keys)), key=lambda at: digest(keys[at]))[:count])


def _draw(task: Task, items: list[Item], pool: list[Item], count: int) -> Iterator[list[Any]]:
    """As lm-eval draws them, except that no form of an item is ever its own example."""
    if task.definition.kind == "reply" and not all(one.question.example for one in pool):
        raise UserError(f"Task {task.name} has no right replies to show. Use no shots for it.")
    chance, marks = random.Random(SEED), [_marks(one.question) for one in pool]
    for item in items:
        own, first = _marks(item.question), []
        if not task.definition.first_shots:
            first = chance.sample(range(len(pool)), min(count + (pool is items), len(pool)))
        order = (at for at in _then_the_rest(first, len(pool)) if not marks[at] & own)
        if len(drawn := list(islice(order, count))) < count:
            raise UserError(
                f"Task {task.name} has {len(drawn)} examples, too few for {count} shots."
            )
        yield [pool[at].question for at in drawn]


def _then_the_rest(first: list[int], size: int) -> Iterator[int]:
    yield from first
    yield from (at for at in range(size) if at not in first)


def _marks(question: Any) -> set[Hashable]:
    """Two items that share a mark are one question, though its choices be in another order."""
    if not isinstance(question, Choice):
        return {_bag(question.base)}
    context, choices = _bag(question.context), [normal(choice) for choice in question.choices]
    return {(context, frozenset(choices)), (context, choices[question.answer])}


def _bag(text: str) -> str:
    return " ".join(sorted(normal(text).split()))
