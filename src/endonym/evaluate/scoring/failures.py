"""Replies that fail every metric, whatever a check would say of them.

A loop is in the right language, silence calls no wrong tool, and a copied example shares words with
any reference. So each reply is examined here first. A reply is never failed for a trait that a
right answer to its item has too.
"""

import json
from collections.abc import Collection, Sequence
from typing import NamedTuple

from endonym.checks import format_rules as rules
from endonym.checks import tools
from endonym.checks.loops import MOSTLY, PARTLY, has_exact_loop, has_varied_loop
from endonym.checks.normalization import mentions, normal
from endonym.checks.repetition import copied_fraction, preface_of_echo
from endonym.data.conversations import Prompt, Reply
from endonym.evaluate.task.items import Request
from endonym.evaluate.task.schema import Definition

_FEW_TOKENS = 16
"""A task with a limit this low expects the model to be stopped."""
_NEARLY_ALL, _MUCH = 0.85, 0.5
"""Fractions of a text that are taken from another."""
_SHORT_ANSWER = 40
"""Characters. Two items may share a label, a number or a few tags by chance."""
_PHRASE = 20
"""Characters. Less of a text than this may be a name."""

# Kinds of check, by their `use`.
_OPEN_ENDED = {"chrf", "bleu", "repair", "verbatim", "judge", "language", "script", "loop"}
_OPEN_ENDED |= {"length", "bullets", "refusal"}
_EXPECT_NO_REPLY = {"language", "script"}  # their `expect` is only a sample of the language
_READ_CALLS = {"tool", "arguments"}
_READ_JSON = {"json", "f1", "same_set", "within"}
_REASONED = {"number", "maths"}
_MAY_QUOTE = {"quote", "true_quotes", "citations", "mentions", "bullets", "letter", "label", "tags"}


class _Item(NamedTuple):
    """What a reply is held against."""

    uses: set[str]
    references: list[str]
    """Right replies, normalised."""
    is_structured: bool
    """Whether the reply is the JSON or the tool calls that the task asks for."""
    should_refuse: bool


def failures_of(
    reply: Reply, prompt: Prompt, asked: Request, shots: Sequence[Request], task: Definition
) -> list[str]:
    """Return why the reply fails, as keys of `data.scores.FAILURES`. Most replies give none."""
    if reply.refused:
        return ["refused"]
    item, said = _item(reply.text, asked, task), normal(reply.text)
    causes = ["cut_off"] if reply.cut_off and not _may_be_cut(task, prompt, item.uses) else []
    if said in item.references:
        return causes
    if _loops(reply, item):
        return [*causes, "looped"]
    if _is_empty(said, item):
        return [*causes, "empty"]
    shown = _shown(asked, is_chat=bool(prompt.messages))
    if _echoes(said, shown, item) or _echoes_after_a_preface(said, shown, item):
        return [*causes, "echoed"]
    if _copies(said, shots, item):
        return [*causes, "copied"]
    return causes


def _item(reply: str, asked: Request, task: Definition) -> _Item:
    checks = {name: task.checks[name] for name in asked.wanted}
    uses = {check.use for check in checks.values()}
    references = [asked.example] if task.example else []
    for name, wanted in asked.wanted.items():
        use, expect = checks[name].use, wanted.expect
        if use == "tags":
            references.append(" ".join(expect))
        elif use in _READ_CALLS | _READ_JSON:
            references += [json.dumps(expect, ensure_ascii=False)] if expect else []
        elif use not in _EXPECT_NO_REPLY:
            listed = expect if isinstance(expect, list) else [expect]
            references += [one for one in listed if isinstance(one, str)]
    reads_json = uses & _READ_JSON or any(check.field for check in checks.values())
    has_json = (reads_json or uses & _READ_CALLS) and any(True for _ in rules.json_values(reply))
    is_structured = bool(has_json or (uses & _READ_CALLS and tools.calls_in(reply)))
    should_refuse = any(checks[n].use == "refusal" and w.expect for n, w in asked.wanted.items())
    references = [text for text in map(normal, references) if text]
    return _Item(uses, references, is_structured, should_refuse)


def _may_be_cut(task: Definition, prompt: Prompt, uses: Collection[str]) -> bool:
    only_picks = set(uses) <= {"letter", "label"} and prompt.max_tokens <= _FEW_TOKENS
    return task.may_run_on or task.max_tokens <= _FEW_TOKENS or only_picks


def _loops(reply: Reply, item: _Item) -> bool:
    """JSON, tags and the steps of a calculation repeat their form, so more is allowed of them."""
    if not has_exact_loop(reply.text):
        if item.is_structured or "tags" in item.uses:
            return False
        enough = MOSTLY if item.uses & _REASONED else PARTLY
        if not has_varied_loop(reply.text, enough, reply.cut_off):
            return False
    length = 0 if item.is_structured else len(normal(reply.text))
    return not any(
        length <= 1.5 * len(text) and has_varied_loop(text, PARTLY / 2) for text in item.references
    )


def _is_empty(said: str, item: _Item) -> bool:
    """Punctuation alone says nothing either, unless the answer is a sign, or an empty list."""
    if not said:
        return True
    if any(map(str.isalnum, said)) or item.is_structured or "label" in item.uses:
        return False
    return all(any(map(str.isalnum, text)) for text in item.references)


def _shown(asked: Request, is_chat: bool) -> list[str]:
    """The item's own part of the prompt, as this model saw it."""
    texts = [message["content"] for message in asked.messages] if is_chat else [asked.base]
    return [text for text in (asked.system, *texts) if text]


def _echoes(said: str, shown: list[str], item: _Item) -> bool:
    whole = " ".join(map(normal, shown))
    paragraphs = [normal(part) for text in shown for part in (text, *text.split("\n\n"))]
    if not item.uses & _OPEN_ENDED:
        # The answer may stand in the prompt, as a label or a quotation does. A paragraph is none.
        is_whole = len(said) >= _NEARLY_ALL * max(map(len, paragraphs))
        is_paragraph = len(said) >= _PHRASE and said in paragraphs
        if "true_quotes" in item.uses:
            return said == whole
        return is_paragraph or (is_whole and copied_fraction(said, whole) == 1)
    lines = [line for text in shown for line in text.splitlines()]
    parts = [*paragraphs, *map(normal, lines), *(normal(t.partition(":")[2]) for t in lines)]
    if said in parts:
        return True
    if any(copied_fraction(text, whole) >= _MUCH for text in item.references):
        return False  # a repair, or a translation between close languages
    if "judge" in item.uses:  # it may have been asked to correct or shorten the text
        return said in whole and len(said) >= _NEARLY_ALL * len(whole)
    if len(said) < _PHRASE or copied_fraction(said, whole) < _NEARLY_ALL:
        return False
    # To fit a length, a reply may shorten the sentence that it was given.
    return "length" not in item.uses or any(copied_fraction(p, said) == 1 for p in parts if p)


def _echoes_after_a_preface(said: str, shown: list[str], item: _Item) -> bool:
    """Whether it is a few words, such as "You said:", and then a whole paragraph of the prompt."""
    if item.is_structured or item.should_refuse or item.uses & _MAY_QUOTE:
        return False
    # A judged reply may have been asked to correct one paragraph, and found no fault.
    parts = [] if "judge" in item.uses else [p for text in shown for p in text.split("\n\n")]
    for part in map(normal, [*shown, *parts]):
        if (preface := preface_of_echo(said, part)) is None:
            continue
        holds_the_answer = any(
            mentions(preface, text)
            or (len(text) >= _PHRASE and copied_fraction(text, part) >= _MUCH)
            for text in item.references
        )
        if not holds_the_answer:
            return True
    return False


def _is_reordered(one: str, other: str) -> bool:
    return sorted(one.split()) == sorted(other.split())


def _copies(said: str, shots: Sequence[Request], item: _Item) -> bool:
    """Whether it repeats an example, or a part of one that its own reference does not have."""
    is_open = bool(item.uses & _OPEN_ENDED)
    if not shots or item.uses <= {"letter", "label"}:
        return False
    if not is_open and len(said) < _SHORT_ANSWER:
        return False
    answers = [normal(shot.example) for shot in shots]
    if said in answers:
        return not any(_is_reordered(said, text) for text in item.references if item.is_structured)
    if len(said) < _PHRASE or item.is_structured or "tags" in item.uses:
        return False
    examples = " ".join([*answers, *(normal(shot.base) for shot in shots)])
    if any(copied_fraction(text, examples) >= _MUCH for text in item.references):
        return False  # the items follow one pattern
    if is_open and copied_fraction(said, examples) >= _NEARLY_ALL:
        return True
    return any(
        len(text) >= max(_PHRASE, _MUCH * len(said)) and copied_fraction(text, said) >= _NEARLY_ALL
        for text in answers
    )
