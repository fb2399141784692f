"""Reverse instructions (MURI, arXiv:2409.12958): a machine-made question that real text answers.

The teacher writes only in English, and translates. A small model can do both long before it can
write or judge in the language, so scripts check each stage.
"""

import re
from random import Random

from endonym.data.conversations import single_turn_chat
from endonym.data.pairs import ENGLISH
from endonym.synth.filters.pairs import check_pair
from endonym.synth.filters.repetition import copies_input
from endonym.synth.generate.driver import GenerationContext
from endonym.synth.generate.english_question import write_english_question
from endonym.synth.generate.headings import is_question
from endonym.synth.generate.passages import Passage
from endonym.synth.rows import Row, RowRejected
from endonym.synth.teacher import Teacher
from endonym.synth.translate.measure import chrf

_REFERS_TO_ITS_PAGE = re.compile(
    r"(?i)\bthis (page|document|section|chapter|article|guide)\b"
    r"|\b(see|table|list|listed|described|shown) (below|above)\b"
)
_MIN_ROUND_TRIP_CHRF = 45


async def generate_reverse(context: GenerationContext, passage: Passage, rng: Random) -> Row:
    """Translate the passage, ask an English question that it answers, and translate that back."""
    teacher, code = context.teacher, context.teacher.language.code
    english = passage.text
    if code != ENGLISH:
        english = await _translate(teacher, passage.text, ENGLISH)
    if _REFERS_TO_ITS_PAGE.search(english):
        raise RowRejected("passage", "It makes no sense without the rest of its page.", english)
    request = question = await write_english_question(teacher, english)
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
