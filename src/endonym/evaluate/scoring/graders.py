"""The checks that a task can `use`: what each must be told, and how it marks a reply."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache, cached_property
from typing import Annotated, Any, NamedTuple

import regex
from pydantic import BeforeValidator, ConfigDict, Field, TypeAdapter

from endonym.checks import answers, tools
from endonym.checks import format_rules as rules
from endonym.checks import mt_metrics as translation
from endonym.checks.loops import has_exact_loop
from endonym.checks.normalization import same_text
from endonym.checks.refusals import refusal_phrases, refuses
from endonym.data.scores import Scale
from endonym.evaluate.task.schema import Check
from endonym.evaluate.task.templates import fill
from endonym.pipeline.errors import suggest
from endonym.text.cer import character_errors
from endonym.text.numbers import one_number

_as_list = BeforeValidator(lambda value: value if isinstance(value, list) else [value])
Text = Annotated[str, Field(pattern=r"\S")]
Texts = Annotated[list[Text], _as_list, Field(min_length=1)]
"""One text, or several of which any will do."""
Calls = list[dict[str, dict[str, Any]]]
"""Each is a tool's name, with the values that will do for each of its arguments."""


class Wanted(NamedTuple):
    """A check's templates, filled for one item."""

    expect: Any
    options: list[str]
    source: str
    rubric: str

    def ideal(self) -> str:
        """A right reply, where the expected value is one."""
        first = self.expect[0] if isinstance(self.expect, list) and self.expect else self.expect
        return first if isinstance(first, str) else ""


class Mark(NamedTuple):
    score: float | list[int]
    """A share, or a segment's counts."""
    answer: str | None = ""
    """What the reply was taken to say; None if it had no answer that could be read."""


UNREAD = Mark(0.0, None)


class Marker:
    """One check of one task, with what it learns from all of the task's items."""

    def __init__(self, check: Check, language: str | None, wanted: Sequence[Wanted]) -> None:
        self.check, self.grader, self.wanted = check, GRADERS[check.use], wanted
        self.language = check.language or language or "eng"
        if check.use in ("language", "script", "refusal") and not (check.language or language):
            raise ValueError(f"its {check.use} check needs a language, as in TASK:cym:FILE")
        if check.use == "refusal" and not refusal_phrases(self.language) and not check.options:
            raise ValueError("refusals in its language are not listed: give them as options")

    def mark(self, reply: str, wanted: Wanted) -> Mark:
        given: Any = reply
        if self.check.field:
            found = (value for value in rules.json_values(reply) if isinstance(value, dict))
            given = next(found, {}).get(self.check.field)
        elif self.check.pattern:
            last = [*regex.finditer(self.check.pattern, reply)][-1:]
            given = last[0][min(1, len(last[0].groups()))] if last else None
        if given is None:
            return UNREAD if self.grader.scale == "share" else self.grader.mark("", wanted, self)
        return self.grader.mark(given if self.grader.takes_lists else str(given), wanted, self)

    def worst(self, wanted: Wanted) -> float | list[int]:
        """The score of a reply that fails, as `failures_of` decides."""
        if self.grader.scale in ("chrf", "bleu"):
            return translation.failed_counts(self.grader.scale, wanted.expect, self.tokenizer)
        return 1.0 if self.grader.scale == "rate" else 0.0

    @cached_property
    def tokenizer(self) -> str:
        return translation.bleu_tokenizer([one.ideal() for one in self.wanted])

    @cached_property
    def reply_language(self) -> Any:
        from endonym.checks.reply_language import ReplyLanguage

        return ReplyLanguage(self.language, [one.ideal() for one in self.wanted if one.expect])


def _exact(reply: str, wanted: Wanted, _: Marker) -> Mark:
    is_right = any(same_text(reply, expected) for expected in wanted.expect)
    return Mark(is_right, answers.normal(reply) or None)


def _verbatim(reply: str, wanted: Wanted, _: Marker) -> Mark:
    return Mark(rules.as_written(reply) in map(rules.as_written, wanted.expect))


def _letter(reply: str, wanted: Wanted, _: Marker) -> Mark:
    letters = answers.LETTERS[: len(wanted.options)]
    texts = [] if set(wanted.options) <= set(letters) else wanted.options
    at = answers.chosen_letter(reply, letters, texts)
    return UNREAD if at is None else Mark(letters[at] in wanted.expect, letters[at])


def _label(reply: str, wanted: Wanted, _: Marker) -> Mark:
    at = answers.chosen_label(reply, wanted.options)
    return UNREAD if at is None else Mark(wanted.options[at] in wanted.expect, wanted.options[at])


def _number(reply: str, wanted: Wanted, marker: Marker) -> Mark:
    if (found := answers.final_number(reply, marker.language)) is None:
        return UNREAD
    expected = one_number(wanted.expect, marker.language)
    assert expected is not None  # `wanted_by` has checked it
    is_right = bool(answers.ends_in_number(reply, expected, marker.language))
    return Mark(is_right, f"{(expected if is_right else found).normalize():f}")


def _maths(reply: str, wanted: Wanted, marker: Marker) -> Mark:
    same = answers.same_maths(reply, wanted.expect, marker.language)
    return UNREAD if same is None else Mark(same)


def _tags(reply: str, wanted: Wanted, _: Marker) -> Mark:
    """The reply may give each word too, as `word/TAG`. Tags too many or too few count as wrong."""
    known = set(wanted.options or wanted.expect)
    found = [regex.split(r"[/:]", word.strip(",;\"'[]"))[-1] for word in reply.split()]
    found = [tag for tag in found if tag in known] if wanted.options else found
    right = sum(one == other for one, other in zip(found, wanted.expect, strict=False))
    return Mark(right / max(len(found), len(wanted.expect))) if found else UNREAD


def _repair(reply: str, wanted: Wanted, _: Marker) -> Mark:
    """The share of the damage that is gone, so that copying the broken text scores nothing."""
    left, before = (character_errors(text, wanted.expect)[0] for text in (reply, wanted.source))
    return Mark(max(0, 1 - left / before) if before else not left)


def _mentions(reply: str, wanted: Wanted, _: Marker) -> Mark:
    found = [any(answers.mentions(reply, way) for way in ways) for ways in wanted.expect]
    return Mark(sum(found) / len(found) if found else 1)


def _sets(compare: Callable[[set[str], set[str]], float]) -> Callable[[Any, Wanted, Marker], Mark]:
    def mark(given: Any, wanted: Wanted, marker: Marker) -> Mark:
        if isinstance(given, str) and not marker.check.field:
            given = next(rules.json_values(given), None)
        if given is None:
            return UNREAD
        return Mark(compare(rules.members(given), rules.members(wanted.expect)))

    return mark


def _citations(reply: str, wanted: Wanted, _: Marker) -> Mark:
    cited = rules.members(rules.citations(reply))
    unread = wanted.expect and not cited
    return (
        UNREAD if unread else Mark(cited == rules.members(wanted.expect), " ".join(sorted(cited)))
    )


def _calls(same: Callable[..., bool]) -> Callable[[str, Wanted, Marker], Mark]:
    def mark(reply: str, wanted: Wanted, _: Marker) -> Mark:
        calls = tools.calls_in(reply)
        if not calls and (tools.tries_to_call(reply) or not reply):
            return UNREAD
        expected = [tools.Call(*pair) for call in wanted.expect for pair in call.items()]
        return Mark(same(calls, expected), names_of(call.name for call in calls))

    return mark


def names_of(called: Any) -> str:
    return " ".join(sorted(called)) or "no call"


def _refusal(reply: str, wanted: Wanted, marker: Marker) -> Mark:
    refused = refuses(reply, [*wanted.options, *refusal_phrases(marker.language)])
    return Mark(refused == wanted.expect, str(refused)) if reply else UNREAD


def _language(reply: str, wanted: Wanted, marker: Marker) -> Mark:
    """Saying the prompt again is not a reply in its language."""
    if wanted.source and answers.normal(wanted.source) == answers.normal(reply):
        return Mark(False)
    return Mark(marker.reply_language.in_language(reply, wanted.ideal()))


def _counts(name: str) -> Callable[[str, Wanted, Marker], Mark]:
    return lambda reply, wanted, m: Mark(
        translation.counts(name, reply, wanted.expect, m.tokenizer)
    )


def _by_judge(reply: str, wanted: Wanted, _: Marker) -> Mark:
    raise AssertionError("a judge marks all of a task's replies together")


class Grader(NamedTuple):
    mark: Callable[[Any, Wanted, Marker], Mark]
    expects: Any = None
    """The type of `expect`."""
    needs: str = ""
    """Another key that the check must set."""
    scale: Scale = "share"
    takes_lists: bool = False
    right_answer: Callable[[Wanted], str] | None = None
    """For a check with one right answer, from which chance and the majority follow."""


def _first(wanted: Wanted) -> str:
    return answers.normal(wanted.ideal())


def _tools_wanted(wanted: Wanted) -> str:
    return names_of(name for call in wanted.expect for name in call)


GRADERS = {
    "exact": Grader(_exact, Texts, right_answer=_first),
    "verbatim": Grader(_verbatim, Texts, right_answer=Wanted.ideal),
    "letter": Grader(_letter, Texts, "options", right_answer=Wanted.ideal),
    "label": Grader(_label, Texts, "options", right_answer=Wanted.ideal),
    "number": Grader(_number, Text, right_answer=_first),
    "maths": Grader(_maths, Text, right_answer=Wanted.ideal),
    "tags": Grader(_tags, Texts),
    "repair": Grader(_repair, Text, "source"),
    "mentions": Grader(_mentions, list[Texts]),
    "f1": Grader(_sets(rules.f1), list | dict, takes_lists=True),
    "same_set": Grader(_sets(set.__eq__), list | dict, takes_lists=True),
    "within": Grader(_sets(set.issubset), list | dict, takes_lists=True),
    "json": Grader(lambda reply, *_: Mark(next(rules.json_values(reply), None) is not None)),
    "quote": Grader(lambda reply, w, _: Mark(rules.is_quote(reply, w.expect)), Text),
    "true_quotes": Grader(lambda r, w, _: Mark(rules.quotes_truly(r, w.source)), None, "source"),
    "citations": Grader(_citations, list[str], right_answer=lambda w: " ".join(sorted(w.expect))),
    "length": Grader(lambda r, w, m: Mark(rules.length_in(r, m.check.unit) == w.expect), int),
    "bullets": Grader(lambda reply, w, _: Mark(rules.count_bullets(reply) == w.expect), int),
    "tool": Grader(_calls(tools.same_tools), Calls, right_answer=_tools_wanted),
    "arguments": Grader(_calls(tools.same_calls), Calls, right_answer=lambda w: str(w.expect)),
    "refusal": Grader(_refusal, bool, right_answer=lambda wanted: str(wanted.expect)),
    "loop": Grader(lambda r, *_: Mark(has_exact_loop(r)) if r else UNREAD, scale="rate"),
    "script": Grader(lambda r, w, m: Mark(m.reply_language.in_script(r, w.ideal())), Texts | None),
    "language": Grader(_language, Texts | None),
    "chrf": Grader(_counts("chrf"), Texts, scale="chrf"),
    "bleu": Grader(_counts("bleu"), Texts, scale="bleu"),
    "judge": Grader(_by_judge, Texts | None, "rubric"),
}


@cache
def _reader(kind: Any) -> TypeAdapter[Any]:
    return TypeAdapter(kind, config=ConfigDict(coerce_numbers_to_str=True))


def wanted_by(check: Check, values: Mapping[str, Any]) -> Wanted:
    """Raises ValueError if no reply could ever be right."""
    if not (grader := GRADERS.get(check.use)):
        raise ValueError(f"there is no check '{check.use}'. {suggest(check.use, GRADERS)}")
    if grader.needs and getattr(check, grader.needs) is None:
        raise ValueError(f"a {check.use} check needs {grader.needs}")
    if check.weight and grader.scale != "share":
        raise ValueError(f"a {check.use} check is no share of a score, so it takes no weight")
    expect = _reader(grader.expects).validate_python(fill(check.expect, values))
    options = _reader(list[Text]).validate_python(fill(check.options or [], values))
    source, rubric = (str(fill(text or "", values)) for text in (check.source, check.rubric))
    allowed = {"label": options, "letter": list(answers.LETTERS[: len(options)])}.get(check.use)
    if allowed is not None and not set(expect) <= set(allowed):
        raise ValueError(f"the answer {expect[0]!r} is not one of {', '.join(allowed)}")
    if check.use == "tags" and source and len(source.split()) != len(expect):
        raise ValueError(f"it has {len(source.split())} words and {len(expect)} tags")
    language = check.language or getattr(values.get("lang"), "code", "eng")
    if check.use == "number" and one_number(expect, language) is None:
        raise ValueError(f"the answer {expect!r:.80} is not a number")
    return Wanted(expect, options, source, rubric)
