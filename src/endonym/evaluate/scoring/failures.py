"""Detects degenerate replies, which get the worst score in every metric.

Graders are easy to satisfy by accident. A repetition loop is in the right language, an empty reply
calls no wrong tool, and a copied few-shot example has words in common with any reference. So each
reply is checked here first. It never fails for a property that a correct answer also has.
"""

import json
from collections.abc import Collection, Sequence
from typing import NamedTuple

from endonym.checks.format_rules import extract_json_values
from endonym.checks.loops import (
    PROSE_LOOP_THRESHOLD,
    STRUCTURED_LOOP_THRESHOLD,
    has_approximate_loop,
    has_exact_loop,
)
from endonym.checks.normalization import mentions, normalize_answer
from endonym.checks.repetition import copied_fraction, echo_preface
from endonym.checks.tools import parse_tool_calls
from endonym.data.conversations import Prompt, Reply
from endonym.evaluate.task.items import GenerationQuestion
from endonym.evaluate.task.schema import TaskDefinition

_SHORT_TOKEN_LIMIT = 16
"""A task with a token limit this low expects replies to be cut off."""
_COPY_FRACTION = 0.85
"""A text is a copy of another if this fraction of it comes from there."""
_SIMILAR_FRACTION = 0.5
"""A text is similar to another if this fraction of it comes from there."""
_SHORT_ANSWER_CHARS = 40
"""Two items may have the same answer by chance if it is shorter: a label, a number, some tags."""
_MIN_PHRASE_CHARS = 20
"""A shorter text may be just a name, so it is no evidence of copying."""

# Groups of graders, by name.
_OPEN_ENDED = {"chrf", "bleu", "repair", "verbatim", "judge", "language", "script", "loop"}
_OPEN_ENDED |= {"length", "bullets", "refusal"}
_NO_REFERENCE = {"language", "script"}  # Their `expect` is only a sample of the language.
_READS_TOOL_CALLS = {"tool", "arguments"}
_READS_JSON = {"json", "f1", "same_set", "within"}
_ALLOWS_REASONING = {"number", "maths"}
_MAY_QUOTE = {"quote", "true_quotes", "citations", "mentions", "bullets", "letter", "label", "tags"}


class _Expectations(NamedTuple):
    """What an item's graders expect of a reply."""

    graders: set[str]
    references: list[str]
    """The correct replies, normalised."""
    is_structured: bool
    """Whether the task asks for JSON or tool calls, and the reply has them."""
    should_refuse: bool


def detect_failures(
    reply: Reply,
    prompt: Prompt,
    question: GenerationQuestion,
    shots: Sequence[GenerationQuestion],
    definition: TaskDefinition,
) -> list[str]:
    """Return the reasons why the reply fails, if any, as keys of `data.scores.FAILURE_LABELS`."""
    if reply.refused:
        return ["refused"]
    expected = _expectations(reply.text, question, definition)
    normalized = normalize_answer(reply.text)
    causes = []
    if reply.cut_off and not _allows_cut_off(definition, prompt, expected.graders):
        causes.append("cut_off")
    if normalized in expected.references:
        return causes
    if _is_looping(reply, expected):
        return [*causes, "looped"]
    if _is_empty(normalized, expected):
        return [*causes, "empty"]
    prompt_texts = _prompt_texts(question, is_chat=bool(prompt.messages))
    if _is_echo(normalized, prompt_texts, expected):
        return [*causes, "echoed"]
    if _is_prefaced_echo(normalized, prompt_texts, expected):
        return [*causes, "echoed"]
    if _copies_example(normalized, shots, expected):
        return [*causes, "copied"]
    return causes


def _expectations(
    reply: str, question: GenerationQuestion, definition: TaskDefinition
) -> _Expectations:
    configs = {name: definition.checks[name] for name in question.targets}
    graders = {config.use for config in configs.values()}
    references = [question.example] if definition.example else []
    should_refuse = False
    for name, target in question.targets.items():
        grader, expect = configs[name].use, target.expect
        if grader == "tags":
            references.append(" ".join(expect))
        elif grader in _READS_TOOL_CALLS | _READS_JSON:
            if expect:
                references.append(json.dumps(expect, ensure_ascii=False))
        elif grader not in _NO_REFERENCE:
            values = expect if isinstance(expect, list) else [expect]
            references += [value for value in values if isinstance(value, str)]
        if grader == "refusal" and expect:
            should_refuse = True
    reads_calls = bool(graders & _READS_TOOL_CALLS)
    reads_json = graders & _READS_JSON or any(config.field for config in configs.values())
    has_json = (reads_json or reads_calls) and next(extract_json_values(reply), None) is not None
    is_structured = bool(has_json or (reads_calls and parse_tool_calls(reply)))
    references = [text for text in map(normalize_answer, references) if text]
    return _Expectations(graders, references, is_structured, should_refuse)


def _allows_cut_off(definition: TaskDefinition, prompt: Prompt, graders: Collection[str]) -> bool:
    """Return whether the task expects the token limit to end a reply."""
    if definition.may_run_on or definition.max_tokens <= _SHORT_TOKEN_LIMIT:
        return True
    return set(graders) <= {"letter", "label"} and prompt.max_tokens <= _SHORT_TOKEN_LIMIT


def _is_looping(reply: Reply, expected: _Expectations) -> bool:
    """Return whether the reply loops, and no reference of a similar length is repetitive too.

    JSON, tags and the steps of a calculation are naturally repetitive, so they may repeat more.
    """
    if not has_exact_loop(reply.text):
        if expected.is_structured or "tags" in expected.graders:
            return False
        has_reasoning = expected.graders & _ALLOWS_REASONING
        threshold = STRUCTURED_LOOP_THRESHOLD if has_reasoning else PROSE_LOOP_THRESHOLD
        if not has_approximate_loop(reply.text, threshold, reply.cut_off):
            return False
    length = 0 if expected.is_structured else len(normalize_answer(reply.text))
    return not any(
        length <= 1.5 * len(reference) and has_approximate_loop(reference, PROSE_LOOP_THRESHOLD / 2)
        for reference in expected.references
    )


def _is_empty(reply: str, expected: _Expectations) -> bool:
    """Return whether the normalised reply has no letter or digit.

    Punctuation alone is allowed where the answer may be a symbol, or an empty JSON list.
    """
    if not reply:
        return True
    if any(map(str.isalnum, reply)) or expected.is_structured or "label" in expected.graders:
        return False
    return all(any(map(str.isalnum, reference)) for reference in expected.references)


def _prompt_texts(question: GenerationQuestion, is_chat: bool) -> list[str]:
    """Return the texts of the prompt as the model saw them, without the few-shot examples."""
    texts = [message["content"] for message in question.messages] if is_chat else [question.base]
    return [text for text in (question.system, *texts) if text]


def _is_echo(reply: str, prompt_texts: list[str], expected: _Expectations) -> bool:
    """Return whether the normalised reply only repeats the prompt, or a part of it."""
    prompt = " ".join(map(normalize_answer, prompt_texts))
    paragraphs = [
        normalize_answer(part) for text in prompt_texts for part in (text, *text.split("\n\n"))
    ]
    if not expected.graders & _OPEN_ENDED:
        if "true_quotes" in expected.graders:
            return reply == prompt
        # The answer may be in the prompt, as a label or a quotation is, but it is not a paragraph.
        is_paragraph = len(reply) >= _MIN_PHRASE_CHARS and reply in paragraphs
        is_as_long = len(reply) >= _COPY_FRACTION * max(map(len, paragraphs))
        return is_paragraph or (is_as_long and copied_fraction(reply, prompt) == 1)
    lines = [line for text in prompt_texts for line in text.splitlines()]
    after_colons = [line.partition(":")[2] for line in lines]
    parts = [*paragraphs, *map(normalize_answer, lines), *map(normalize_answer, after_colons)]
    if reply in parts:
        return True
    if _reference_resembles(prompt, expected):
        return False  # This is a repair task, or a translation between similar languages.
    if "judge" in expected.graders:  # The task may be to correct or to shorten the text.
        return reply in prompt and len(reply) >= _COPY_FRACTION * len(prompt)
    if len(reply) < _MIN_PHRASE_CHARS or copied_fraction(reply, prompt) < _COPY_FRACTION:
        return False
    if "length" in expected.graders:  # To meet a length, a reply may shorten the given sentence.
        return any(copied_fraction(part, reply) == 1 for part in parts if part)
    return True


def _is_prefaced_echo(reply: str, prompt_texts: list[str], expected: _Expectations) -> bool:
    """Return whether the reply is a preface such as "You said:" and a paragraph of the prompt."""
    if expected.is_structured or expected.should_refuse or expected.graders & _MAY_QUOTE:
        return False
    parts = list(prompt_texts)
    # A judged task may ask for one paragraph to be corrected, and it may have no mistakes.
    if "judge" not in expected.graders:
        parts += [paragraph for text in prompt_texts for paragraph in text.split("\n\n")]
    for part in map(normalize_answer, parts):
        preface = echo_preface(reply, part)
        if preface is None:
            continue
        contains_answer = any(
            mentions(preface, reference)
            or (len(reference) >= _MIN_PHRASE_CHARS and _is_similar(reference, part))
            for reference in expected.references
        )
        if not contains_answer:
            return True
    return False


def _copies_example(
    reply: str, shots: Sequence[GenerationQuestion], expected: _Expectations
) -> bool:
    """Return whether the normalised reply repeats a few-shot example that is not its answer."""
    is_open_ended = bool(expected.graders & _OPEN_ENDED)
    if not shots or expected.graders <= {"letter", "label"}:
        return False
    if not is_open_ended and len(reply) < _SHORT_ANSWER_CHARS:
        return False
    answers = [normalize_answer(shot.example) for shot in shots]
    if reply in answers:
        # Structured output may be the item's own answer, in another order.
        is_reordered = any(sorted(reply.split()) == sorted(r.split()) for r in expected.references)
        return not (expected.is_structured and is_reordered)
    if len(reply) < _MIN_PHRASE_CHARS or expected.is_structured or "tags" in expected.graders:
        return False
    examples = " ".join([*answers, *(normalize_answer(shot.base) for shot in shots)])
    if _reference_resembles(examples, expected):
        return False  # The task's items all follow one pattern.
    if is_open_ended and copied_fraction(reply, examples) >= _COPY_FRACTION:
        return True
    min_length = max(_MIN_PHRASE_CHARS, _SIMILAR_FRACTION * len(reply))
    return any(
        len(answer) >= min_length and copied_fraction(answer, reply) >= _COPY_FRACTION
        for answer in answers
    )


def _reference_resembles(source: str, expected: _Expectations) -> bool:
    return any(_is_similar(reference, source) for reference in expected.references)


def _is_similar(text: str, source: str) -> bool:
    return copied_fraction(text, source) >= _SIMILAR_FRACTION
