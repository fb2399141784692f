"""The graders that a task can `use`, and how a task's `[checks.NAME]` table is bound to one.

`GRADERS` is the registry. Its keys appear in users' task files, so they must not change.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import cache, cached_property, partial
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import regex
from pydantic import BeforeValidator, ConfigDict, Field, TypeAdapter

from endonym.checks import format_rules, mt_metrics, tools
from endonym.checks.answers import LETTERS
from endonym.checks.normalization import normalize_answer
from endonym.checks.refusals import refusal_phrases
from endonym.data.scores import Scale
from endonym.evaluate.scoring import grading
from endonym.evaluate.scoring.grading import NO_ANSWER, Grade, Target
from endonym.evaluate.task.schema import GraderConfig
from endonym.evaluate.task.templates import render_template
from endonym.pipeline.errors import suggest
from endonym.text.numbers import parse_number

if TYPE_CHECKING:
    from endonym.checks.reply_language import ReplyLanguageCheck

_as_list = BeforeValidator(lambda value: value if isinstance(value, list) else [value])
Text = Annotated[str, Field(pattern=r"\S")]
Texts = Annotated[list[Text], _as_list, Field(min_length=1)]
"""One text, or a list of alternatives."""
ExpectedCalls = list[dict[str, dict[str, Any]]]
"""Each call maps a tool's name to the accepted values of each of its arguments."""


class Grader(NamedTuple):
    """One way to grade a reply."""

    grade: Callable[[Any, Target, "BoundGrader"], Grade]
    expect_type: Any = None
    """The type that the task's `expect` template must give."""
    required_key: str = ""
    """Another key that the `[checks.NAME]` table must set."""
    scale: Scale = "share"
    accepts_json: bool = False
    """Whether `grade` takes a JSON field of the reply as it is, rather than as a string."""
    gold_answer: Callable[[Target], str] | None = None
    """Returns an item's one correct answer, for the chance and majority baselines."""


class BoundGrader:
    """A grader with one task's options, and with what it derives from all that task's targets."""

    def __init__(
        self, config: GraderConfig, task_language: str | None, targets: Sequence[Target]
    ) -> None:
        self.config, self.grader, self.targets = config, GRADERS[config.use], targets
        language = config.language or task_language
        if config.use in ("language", "script", "refusal") and not language:
            raise ValueError(f"its {config.use} check needs a language, as in TASK:cym:FILE")
        self.language = language or "eng"
        if config.use == "refusal" and not refusal_phrases(self.language) and not config.options:
            raise ValueError(
                "there are no built-in refusal phrases for its language. List some as the "
                "options of its refusal check"
            )

    def grade(self, reply: str, target: Target) -> Grade:
        """Grade a reply, or the part of it that the `field` or `pattern` option selects."""
        answer = self._select_answer(reply)
        if answer is None:
            if self.grader.scale == "share":
                return NO_ANSWER
            return self.grader.grade("", target, self)
        return self.grader.grade(answer if self.grader.accepts_json else str(answer), target, self)

    def worst_score(self, target: Target) -> float | list[int]:
        """Return the score for a reply that `detect_failures` has failed."""
        scale = self.grader.scale
        if scale in ("chrf", "bleu"):
            return mt_metrics.failed_segment_statistics(scale, target.expect, self.bleu_tokenizer)
        return 1.0 if scale == "rate" else 0.0

    @cached_property
    def bleu_tokenizer(self) -> str:
        """The sacrebleu tokenizer for the script of the task's references."""
        return mt_metrics.bleu_tokenizer([target.reference() for target in self.targets])

    @cached_property
    def language_check(self) -> "ReplyLanguageCheck":
        """A language check that uses the task's references as its sample of the language."""
        from endonym.checks.reply_language import ReplyLanguageCheck

        references = [target.reference() for target in self.targets if target.expect]
        return ReplyLanguageCheck(self.language, references)

    def _select_answer(self, reply: str) -> Any:
        """Return the part of the reply to grade, or None if the reply does not have that part."""
        if self.config.field:
            objects = (v for v in format_rules.extract_json_values(reply) if isinstance(v, dict))
            return next(objects, {}).get(self.config.field)
        if self.config.pattern:
            matches = list(regex.finditer(self.config.pattern, reply))
            if not matches:
                return None
            return matches[-1][1] if matches[-1].groups() else matches[-1][0]
        return reply


def _normalized_reference(target: Target) -> str:
    return normalize_answer(target.reference())


def _expected_tool_names(target: Target) -> str:
    return grading.format_tool_names(name for call in target.expect for name in call)


def _expected_citations(target: Target) -> str:
    return " ".join(sorted(target.expect))


def _expected_as_text(target: Target) -> str:
    return str(target.expect)


def _set_grader(compare: Callable[[set[str], set[str]], float]) -> Grader:
    return Grader(partial(grading.grade_set, compare), list | dict, accepts_json=True)


GRADERS = {
    "exact": Grader(grading.grade_exact, Texts, gold_answer=_normalized_reference),
    "verbatim": Grader(grading.grade_verbatim, Texts, gold_answer=Target.reference),
    "letter": Grader(grading.grade_letter, Texts, "options", gold_answer=Target.reference),
    "label": Grader(grading.grade_label, Texts, "options", gold_answer=Target.reference),
    "number": Grader(grading.grade_number, Text, gold_answer=_normalized_reference),
    "maths": Grader(grading.grade_math, Text, gold_answer=Target.reference),
    "tags": Grader(grading.grade_tags, Texts),
    "repair": Grader(grading.grade_repair, Text, "source"),
    "mentions": Grader(grading.grade_mentions, list[Texts]),
    "f1": _set_grader(format_rules.set_f1),
    "same_set": _set_grader(set.__eq__),
    "within": _set_grader(set.issubset),
    "json": Grader(grading.grade_json),
    "quote": Grader(grading.grade_quote, Text),
    "true_quotes": Grader(grading.grade_quotes_in_source, None, "source"),
    "citations": Grader(grading.grade_citations, list[str], gold_answer=_expected_citations),
    "length": Grader(grading.grade_length, int),
    "bullets": Grader(grading.grade_bullets, int),
    "tool": Grader(
        partial(grading.grade_tool_calls, tools.tool_names_match),
        ExpectedCalls,
        gold_answer=_expected_tool_names,
    ),
    "arguments": Grader(
        partial(grading.grade_tool_calls, tools.tool_calls_match),
        ExpectedCalls,
        gold_answer=_expected_as_text,
    ),
    "refusal": Grader(grading.grade_refusal, bool, gold_answer=_expected_as_text),
    "loop": Grader(grading.grade_loop, scale="rate"),
    "script": Grader(grading.grade_script, Texts | None),
    "language": Grader(grading.grade_language, Texts | None),
    "chrf": Grader(partial(grading.grade_translation, "chrf"), Texts, scale="chrf"),
    "bleu": Grader(partial(grading.grade_translation, "bleu"), Texts, scale="bleu"),
    "judge": Grader(grading.grade_by_judge, Texts | None, "rubric"),
}


@cache
def _type_adapter(expected_type: Any) -> TypeAdapter[Any]:
    return TypeAdapter(expected_type, config=ConfigDict(coerce_numbers_to_str=True))


def render_target(config: GraderConfig, variables: Mapping[str, Any]) -> Target:
    """Render a grader's templates for one item.

    Raises ValueError if the options are invalid, or if no reply could ever be correct.
    """
    name = config.use
    grader = GRADERS.get(name)
    if not grader:
        raise ValueError(f"there is no grader '{name}'. {suggest(name, GRADERS)}")
    if grader.required_key and getattr(config, grader.required_key) is None:
        raise ValueError(f"the {name} grader needs the key '{grader.required_key}'")
    if config.weight and grader.scale != "share":
        raise ValueError(
            f"the {name} grader cannot have a weight: only scores from 0 (worst) to 1 (best) can "
            "be combined"
        )
    expect = render_template(config.expect, variables)
    expect = _type_adapter(grader.expect_type).validate_python(expect)
    options = render_template(config.options or [], variables)
    options = _type_adapter(list[Text]).validate_python(options)
    source = str(render_template(config.source or "", variables))
    rubric = str(render_template(config.rubric or "", variables))

    allowed = {"label": options, "letter": list(LETTERS[: len(options)])}.get(name)
    if allowed is not None and not set(expect) <= set(allowed):
        raise ValueError(f"the answer {expect[0]!r} is not one of {', '.join(allowed)}")
    if name == "tags" and source and len(source.split()) != len(expect):
        raise ValueError(f"it has {len(source.split())} words but {len(expect)} tags")
    language = config.language or getattr(variables.get("lang"), "code", "eng")
    if name == "number" and parse_number(expect, language) is None:
        raise ValueError(f"the answer {expect!r:.80} is not a number")
    return Target(expect, options, source, rubric)
