"""Prepares a task for scoring: samples its items, and draws each item's few-shot examples."""

import random
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

from endonym.checks.normalization import normalize_answer
from endonym.evaluate.steps import Eval
from endonym.evaluate.task.items import ChoiceQuestion, Item, load_items
from endonym.evaluate.task.registry import Task
from endonym.evaluate.task.templates import strip_answer_cue
from endonym.pipeline.digests import digest
from endonym.pipeline.errors import UserError

FEWSHOT_SEED = 1234  # the same as lm-eval's
# With these graders it is the reference, and not the prompt, that could be in the training text.
_REFERENCE_TEXT_GRADERS = {"chrf", "bleu", "repair"}


class PreparedTask(NamedTuple):
    """A multiple-choice or generation task, with the items that will be scored."""

    task: Task
    items: list[Item]
    shots: list[list[Any]]
    """For each item, its few-shot examples. They have the same type as its `question`."""
    skipped: Sequence[str] = ()
    """An error message for each row of data that could not be used."""

    def items_digest(self) -> str:
        """Return a hash of the items, by which `compare` knows that two models had the same."""
        return digest([(item.id, item.question) for item in self.items])

    @property
    def texts(self) -> list[str]:
        """Each item as it would appear in a training document, for the contamination check.

        Instructions and wrong choices are left out.
        """
        definition, questions = self.task.definition, [item.question for item in self.items]
        if definition.kind == "choice":
            return [_with_right_choice(question, definition.delimiter) for question in questions]
        if {check.use for check in definition.checks.values()} & _REFERENCE_TEXT_GRADERS:
            return [question.example for question in questions]
        # A paragraph that is in more than half of the prompts is taken to be an instruction.
        prompts = [question.messages[-1]["content"].split("\n\n") for question in questions]
        counts = Counter(paragraph for paragraphs in prompts for paragraph in set(paragraphs))
        max_count = max(1, len(prompts) // 2)
        return [
            "\n".join([p for p in paragraphs if counts[p] <= max_count] or paragraphs)
            for paragraphs in prompts
        ]


def prepare_task(task: Task, step: Eval, only_ids: set[str] | None = None) -> PreparedTask:
    """Load a task's items, draw their few-shot examples, and apply `--limit`.

    `only_ids` restricts an English control to the items that its main task has. Examples are drawn
    before any item is left out, so an item's examples do not depend on the limit.
    """
    definition = task.definition
    items, skipped = load_items(task, task.data, definition.keep)
    shots: list[list[Any]] = [[] for _ in items]
    if num_fewshot := task.num_fewshot(step):
        pool = items
        if task.examples or definition.keep_example is not None:
            keep = True if definition.keep_example is None else definition.keep_example
            pool, _ = load_items(task, task.examples or task.data, keep)
        shots = list(_draw_examples(task, items, pool, num_fewshot))
    kept = [i for i, item in enumerate(items) if only_ids is None or item.id in only_ids]
    if step.limit:
        kept = [kept[i] for i in sample_by_hash([items[i].id for i in kept], step.limit)]
    return PreparedTask(task, [items[i] for i in kept], [shots[i] for i in kept], skipped)


def sample_by_hash(keys: list[str], count: int) -> list[int]:
    """Return the sorted indices of the `count` keys that have the lowest hashes.

    The sample depends only on the keys, so every model is scored on the same one.
    """
    return sorted(sorted(range(len(keys)), key=lambda i: digest(keys[i]))[:count])


def _with_right_choice(question: ChoiceQuestion, delimiter: str) -> str:
    context = strip_answer_cue(question.context) if delimiter else question.context
    return context + delimiter + question.choices[question.answer]


def _draw_examples(
    task: Task, items: list[Item], pool: list[Item], count: int
) -> Iterator[list[Any]]:
    """Yield `count` few-shot examples from `pool` for each item.

    They are drawn as lm-eval draws them, except that an item's duplicates are never its examples.
    """
    if task.definition.kind == "reply" and not all(item.question.example for item in pool):
        raise UserError(
            f"Task {task.name} has no correct replies to show as few-shot examples. "
            "Use --shots 0, or set example in its task file."
        )
    rng = random.Random(FEWSHOT_SEED)
    pool_keys = [_duplicate_keys(item.question) for item in pool]
    # If the item itself is in the pool, lm-eval draws one extra example to be able to drop it.
    sample_size = min(count + 1 if pool is items else count, len(pool))
    for item in items:
        keys = _duplicate_keys(item.question)
        sampled = [] if task.definition.first_shots else rng.sample(range(len(pool)), sample_size)
        candidates = (i for i in _sampled_then_rest(sampled, len(pool)) if not pool_keys[i] & keys)
        drawn = list(islice(candidates, count))
        if len(drawn) < count:
            raise UserError(
                f"Task {task.name} has {len(drawn)} examples, too few for {count} shots. "
                "Lower --shots."
            )
        yield [pool[i].question for i in drawn]


def _sampled_then_rest(sampled: list[int], size: int) -> Iterator[int]:
    yield from sampled
    yield from (i for i in range(size) if i not in sampled)


def _duplicate_keys(question: Any) -> set[Hashable]:
    """Return keys such that two questions with a key in common are duplicates.

    Case, punctuation, word order and the order of the choices are ignored.
    """
    if not isinstance(question, ChoiceQuestion):
        return {_bag_of_words(question.base)}
    context = _bag_of_words(question.context)
    choices = [normalize_answer(choice) for choice in question.choices]
    return {(context, frozenset(choices)), (context, choices[question.answer])}


def _bag_of_words(text: str) -> str:
    return " ".join(sorted(normalize_answer(text).split()))
