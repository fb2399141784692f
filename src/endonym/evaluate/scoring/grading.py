"""The grading functions. Each compares one reply with its item's `Target`, and returns a `Grade`.

They all end with the parameters (reply, target, bound grader), so that `graders.py` can call any of
them in the same way.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

import regex

from endonym.checks import answers, format_rules, mt_metrics, tools
from endonym.checks.loops import has_exact_loop
from endonym.checks.normalization import answers_match, mentions, normalize_answer
from endonym.checks.refusals import is_refusal, refusal_phrases
from endonym.text.cer import character_errors
from endonym.text.numbers import parse_number

if TYPE_CHECKING:
    from endonym.evaluate.scoring.graders import BoundGrader


class Target(NamedTuple):
    """What a reply is compared with: a grader's templates, rendered for one item."""

    expect: Any
    options: list[str]
    source: str
    rubric: str

    def reference(self) -> str:
        """Return the first expected text, or an empty string if `expect` is not text."""
        first = self.expect[0] if isinstance(self.expect, list) and self.expect else self.expect
        return first if isinstance(first, str) else ""


class Grade(NamedTuple):
    """One grader's result for one reply."""

    score: float | list[int]
    """A score from 0 to 1, or a segment's statistics for chrF and BLEU."""
    answer: str | None = ""
    """The answer extracted from the reply. None if it had none; "" if the grader extracts none."""


NO_ANSWER = Grade(0.0, None)


def grade_exact(reply: str, target: Target, _: BoundGrader) -> Grade:
    """Grade by exact match with any expected text, ignoring case and punctuation."""
    is_correct = any(answers_match(reply, expected) for expected in target.expect)
    return Grade(is_correct, normalize_answer(reply) or None)


def grade_verbatim(reply: str, target: Target, _: BoundGrader) -> Grade:
    """Grade by exact match with any expected text, including case and punctuation."""
    normalize = format_rules.normalize_verbatim
    return Grade(normalize(reply) in map(normalize, target.expect))


def grade_letter(reply: str, target: Target, _: BoundGrader) -> Grade:
    """Grade the multiple-choice option that the reply picks, by its letter or by its text."""
    letters = answers.LETTERS[: len(target.options)]
    texts = [] if set(target.options) <= set(letters) else target.options
    index = answers.extract_letter(reply, letters, texts)
    if index is None:
        return NO_ANSWER
    return Grade(letters[index] in target.expect, letters[index])


def grade_label(reply: str, target: Target, _: BoundGrader) -> Grade:
    """Grade the one class label that the reply names."""
    index = answers.extract_label(reply, target.options)
    if index is None:
        return NO_ANSWER
    return Grade(target.options[index] in target.expect, target.options[index])


def grade_number(reply: str, target: Target, grader: BoundGrader) -> Grade:
    """Grade the reply's final number by its value."""
    number = answers.extract_final_number(reply, grader.language)
    if number is None:
        return NO_ANSWER
    expected = parse_number(target.expect, grader.language)
    assert expected is not None  # `render_target` has checked it.
    is_correct = bool(answers.final_number_equals(reply, expected, grader.language))
    return Grade(is_correct, f"{(expected if is_correct else number).normalize():f}")


def grade_math(reply: str, target: Target, grader: BoundGrader) -> Grade:
    """Grade the reply's final mathematical expression by its value."""
    is_correct = answers.math_answer_equals(reply, target.expect, grader.language)
    return NO_ANSWER if is_correct is None else Grade(is_correct)


def grade_tags(reply: str, target: Target, _: BoundGrader) -> Grade:
    """Score the fraction of positions with the correct tag. Extra and missing tags are wrong.

    The reply may include the words too, as `word/TAG`.
    """
    tags = [regex.split(r"[/:]", word.strip(",;\"'[]"))[-1] for word in reply.split()]
    if target.options:
        tags = [tag for tag in tags if tag in target.options]
    if not tags:
        return NO_ANSWER
    correct = sum(tag == expected for tag, expected in zip(tags, target.expect, strict=False))
    return Grade(correct / max(len(tags), len(target.expect)))


def grade_repair(reply: str, target: Target, _: BoundGrader) -> Grade:
    """Score the fraction of the source's character errors that are gone. A copy of it scores 0."""
    remaining = character_errors(reply, target.expect)[0]
    original = character_errors(target.source, target.expect)[0]
    return Grade(max(0, 1 - remaining / original) if original else not remaining)


def grade_mentions(reply: str, target: Target, _: BoundGrader) -> Grade:
    """Score the fraction of the expected concepts that the reply mentions, in any wording given."""
    mentioned = [any(mentions(reply, phrase) for phrase in phrases) for phrases in target.expect]
    return Grade(sum(mentioned) / len(mentioned) if mentioned else 1)


def grade_set(
    compare: Callable[[set[str], set[str]], float], value: Any, target: Target, grader: BoundGrader
) -> Grade:
    """Score the reply's JSON list against the expected list, as `compare(predicted, expected)`."""
    if isinstance(value, str) and not grader.config.field:
        value = next(format_rules.extract_json_values(value), None)
    if value is None:
        return NO_ANSWER
    predicted, expected = map(format_rules.to_normalized_set, (value, target.expect))
    return Grade(compare(predicted, expected))


def grade_json(reply: str, target: Target, _: BoundGrader) -> Grade:
    """Grade whether the reply contains a valid JSON object or list."""
    return Grade(next(format_rules.extract_json_values(reply), None) is not None)


def grade_quote(reply: str, target: Target, _: BoundGrader) -> Grade:
    """Grade whether the reply quotes the expected text verbatim."""
    return Grade(format_rules.is_exact_quote(reply, target.expect))


def grade_quotes_in_source(reply: str, target: Target, _: BoundGrader) -> Grade:
    """Grade whether the reply has quotations, and all of them are in the source."""
    return Grade(format_rules.quotes_are_in_source(reply, target.source))


def grade_citations(reply: str, target: Target, _: BoundGrader) -> Grade:
    """Grade whether the reply cites exactly the expected ids."""
    cited = format_rules.to_normalized_set(format_rules.extract_citations(reply))
    if target.expect and not cited:
        return NO_ANSWER
    return Grade(cited == format_rules.to_normalized_set(target.expect), " ".join(sorted(cited)))


def grade_length(reply: str, target: Target, grader: BoundGrader) -> Grade:
    """Grade whether the reply has exactly the expected length."""
    return Grade(format_rules.text_length(reply, grader.config.unit) == target.expect)


def grade_bullets(reply: str, target: Target, _: BoundGrader) -> Grade:
    """Grade whether the reply has exactly the expected number of bullet points."""
    return Grade(format_rules.count_bullets(reply) == target.expect)


def grade_tool_calls(
    match: Callable[..., bool], reply: str, target: Target, _: BoundGrader
) -> Grade:
    """Grade the reply's tool calls, as `match(calls, expected)`.

    A malformed call or an empty reply is not the same as choosing to call nothing: it is no answer.
    """
    calls = tools.parse_tool_calls(reply)
    if not calls and (tools.attempts_tool_call(reply) or not reply):
        return NO_ANSWER
    expected = [tools.ToolCall(*entry) for call in target.expect for entry in call.items()]
    return Grade(match(calls, expected), format_tool_names(call.name for call in calls))


def format_tool_names(names: Iterable[str]) -> str:
    """Format the names of the called tools as one answer that does not depend on their order."""
    return " ".join(sorted(names)) or "no call"


def grade_refusal(reply: str, target: Target, grader: BoundGrader) -> Grade:
    """Grade whether the reply refuses if, and only if, it should."""
    if not reply:
        return NO_ANSWER
    refused = is_refusal(reply, [*target.options, *refusal_phrases(grader.language)])
    return Grade(refused == target.expect, str(refused))


def grade_loop(reply: str, target: Target, _: BoundGrader) -> Grade:
    """Score 1 if the reply has an exact repetition loop. Lower is better."""
    return Grade(has_exact_loop(reply)) if reply else NO_ANSWER


def grade_script(reply: str, target: Target, grader: BoundGrader) -> Grade:
    """Grade whether the reply is in the script of the target language."""
    return Grade(grader.language_check.in_script(reply, target.reference()))


def grade_language(reply: str, target: Target, grader: BoundGrader) -> Grade:
    """Grade whether the reply is in the target language. A copy of the source does not count."""
    if target.source and normalize_answer(target.source) == normalize_answer(reply):
        return Grade(False)
    return Grade(grader.language_check.in_language(reply, target.reference()))


def grade_translation(metric: str, reply: str, target: Target, grader: BoundGrader) -> Grade:
    """Return the segment's statistics for `metric`, which is `chrf` or `bleu`."""
    return Grade(mt_metrics.segment_statistics(metric, reply, target.expect, grader.bleu_tokenizer))


def grade_by_judge(reply: str, target: Target, _: BoundGrader) -> Grade:
    """Never called, because `judge_replies` grades all of a task's replies in one batch."""
    raise AssertionError("judged replies must be graded by judge_replies")
