"""Reverse instructions (MURI, arXiv:2409.12958): a machine-made question that real text answers.

The teacher writes only in English, and translates. A small model can do both long before it can
write or judge in the language, so scripts check each stage.
"""

import re
from random import Random

from endonym.data.conversations import single_turn_chat
from endonym.data.pairs import ENGLISH
from endonym.synth.filters.pairs import check_pair
from endonym.synth.filters.repetition import check_no_loop, copies_input
from endonym.synth.generate.driver import GenerationContext
from endonym.synth.generate.headings import is_question
from endonym.synth.generate.passages import Passage
from endonym.synth.rows import Row, RowRejected
from endonym.synth.teacher import Teacher, few_shot_turns
from endonym.synth.translate.measure import chrf
from endonym.text.char_folding import split_words
from endonym.text.sentences import split_sentences

_EXAMPLES = (
    (
        "You can renew a passport online or by post. Renewing online is faster.",
        "How can I renew my passport?",
    ),
    (
        "Barley is sown in early spring, as soon as the soil is dry enough to work.",
        "When is barley sown?",
    ),
    (
        "The old bridge was shut in 1987 because floods had weakened its piers.",
        "Why was the old bridge shut?",
    ),
)
"""Few-shot examples, without which a small model continues the text. They are model-written."""
_MAX_QUESTION_TOKENS = 64
_REFERS_TO_UNSEEN = frozenset({"text", "passage", "sentence", "paragraph", "excerpt", "mentioned"})
_REFERS_TO_ITS_PAGE = re.compile(
    r"(?i)\bthis (page|document|section|chapter|article|guide)\b"
    r"|\b(see|table|list|listed|described|shown) (below|above)\b"
)
_QUESTION_WORDS = frozenset(
    split_words(
        "what when where which does have that this with from your they their there will would "
        "should could about many much were been"
    )
)
_STEM_CHARS = 4
_MIN_SHARED_FRACTION = 0.5
_MIN_ROUND_TRIP_CHRF = 45


async def generate_reverse(context: GenerationContext, passage: Passage, rng: Random) -> Row:
    """Translate the passage, ask an English question that it answers, and translate that back."""
    teacher, code = context.teacher, context.teacher.language.code
    english = passage.text
    if code != ENGLISH:
        english = await _translate(teacher, passage.text, ENGLISH)
    if _REFERS_TO_ITS_PAGE.search(english):
        raise RowRejected("passage", "It makes no sense without the rest of its page.", english)
    request = question = await _write_question(teacher, english)
    if code != ENGLISH:
        request = await _translate(teacher, question, code)
        await _check_request(teacher, request, question, passage.text)
    if teacher.step.judges_reverse_rows:
        await teacher.require_pass("reply", request=request, reply=passage.text)
    return single_turn_chat(request, passage.text)


async def _translate(teacher: Teacher, text: str, code: str) -> str:
    reply = await teacher.complete(teacher.translator.prompt(text, code), expected=text)
    if teacher.is_dry_run:
        return reply.text
    translation = teacher.translator.checked(text, reply, code)
    check_pair(text, translation)
    return translation


async def _write_question(teacher: Teacher, english: str) -> str:
    examples = few_shot_turns(_EXAMPLES)
    question = await teacher.generate(
        "reverse", english, english[:60], examples=examples, max_tokens=_MAX_QUESTION_TOKENS
    )
    if teacher.is_dry_run:
        return question
    if not question.endswith("?") or len(split_sentences(question)) > 1:
        raise RowRejected("form", "It is not a single question.", question)
    check_no_loop(question)
    teacher.language.check_prose(question, ENGLISH)
    if copies_input(question, english, "backtranslate"):
        raise RowRejected("echo", "It only repeats what it was given.", question)
    words = set(split_words(question))
    if words & (_REFERS_TO_UNSEEN - set(split_words(english))):
        raise RowRejected("unrelated", "It refers to a text that the user has not seen.", question)
    asked, told = _stems(words - _QUESTION_WORDS), _stems(set(split_words(english)))
    if not asked or len(asked & told) < _MIN_SHARED_FRACTION * len(asked):
        raise RowRejected("unrelated", "It has too few of its answer's words.", question)
    return question


def _stems(words: set[str]) -> set[str]:
    return {word[:_STEM_CHARS] for word in words if len(word) >= _STEM_CHARS}


async def _check_request(teacher: Teacher, request: str, question: str, reply: str) -> None:
    """Reject a translated question unless it still asks the same, and does not hold its answer."""
    round_trip = await _translate(teacher, request, ENGLISH)
    if teacher.is_dry_run:
        return
    if copies_input(request, reply, "backtranslate"):
        raise RowRejected("echo", "It only repeats its answer.", request)
    if not is_question(round_trip) or chrf([round_trip], [question]) < _MIN_ROUND_TRIP_CHRF:
        problem = "Translated back into English, it asks something else."
        raise RowRejected("meaning", problem, request, question=question, round_trip=round_trip)
