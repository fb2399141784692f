"""Have the teacher ask an English question that a text answers, and check it with scripts."""

from endonym.data.pairs import ENGLISH
from endonym.synth.filters.repetition import check_no_loop, copies_input
from endonym.synth.rows import RowRejected
from endonym.synth.teacher import Teacher, few_shot_turns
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
_QUESTION_WORDS = frozenset(
    split_words(
        "what when where which does have that this with from your they their there will would "
        "should could about many much were been"
    )
)
_STEM_CHARS = 4


async def write_english_question(teacher: Teacher, english: str) -> str:
    """Return one question that the text `english` answers, or raise `RowRejected`."""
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
    if len(asked & told) <= len(asked - told):
        raise RowRejected("unrelated", "It has too few of its answer's words.", question)
    return question


def _stems(words: set[str]) -> set[str]:
    return {word[:_STEM_CHARS] for word in words if len(word) >= _STEM_CHARS}
