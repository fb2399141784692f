"""Answer extraction: finds the letter, label, number or formula that a reply gives."""

import re
import threading
import unicodedata
from collections.abc import Sequence
from decimal import Decimal

import regex

from endonym.checks.normalization import find_phrases, normalize_answer
from endonym.text.numbers import find_number_candidates, parse_number

LETTERS = "ABCDEFGHIJKLMNOPQRSTUVWXYZ"

_BOXED = regex.compile(r"\\boxed\s*(\{(?:[^{}]++|(?1))*+\})")
# GSM8K's `#### 18`, but not a numbered Markdown heading such as `#### 2. Add them`.
_GSM8K_ANSWER = re.compile(r"####\s*([-−$£€]*\d(?!\d*\. \w).*)")
_POSSIBLE_THOUSANDS_SEPARATOR = re.compile(r"(?<=\d)[ \uff0c\u060c](?=\d{3}(?!\d))")
# In scripts that put no space before a number, a dash after a letter is a minus sign.
_BEFORE_MINUS = regex.compile(
    r"(?<=[\p{Han}\p{Hiragana}\p{Katakana}\p{Line_Break=Complex_Context}])(?=[-−]\d)"
)
_STANDALONE_LETTER = r"(?<![\p{Latin}\p{N}°]|\p{L}['’ʼ-])(%s)(?![\p{Latin}\p{N}]|['’ʼ-]\p{Latin})"
_AFTER_COLON = regex.compile(r"(?r)[^\n][:՝][ *(]*\Z")
_AT_LINE_START = regex.compile(r"(?rm)^[ *(]*\Z")
_DELIMITER = regex.compile(r"[ \t]*(?:[.,:;!)\]*\"'”’»}։।。–-]|$)", regex.MULTILINE)


def format_lettered_choices(choices: Sequence[str]) -> str:
    """Format choices as the lines `A. first`, `B. second` and so on."""
    pairs = zip(LETTERS, choices, strict=False)
    return "\n".join(f"{letter}. {choice}" for letter, choice in pairs)


def extract_label(reply: str, labels: Sequence[str]) -> int | None:
    """Return the index of the label that the reply names, or None unless it names exactly one.

    A label inside a longer label does not count: `Nac ydw` (Welsh for "no") does not also name
    `Ydw` ("yes").
    """
    if all(len(label) == 1 and label.isascii() and label.isupper() for label in labels):
        return extract_letter(reply, labels)
    named = find_phrases(reply, list(labels))
    return named[0] if len(named) == 1 else None


def extract_letter(reply: str, letters: Sequence[str], texts: Sequence[str] = ()) -> int | None:
    """Return the index of the multiple-choice option that the reply picks, or None.

    The reply may give one of `letters`, or repeat one of the options' `texts`. If it has several
    letters, the answer is the one after a colon, or else the one that starts a line. If that does
    not decide it, as when a reply lists all the options, there is no answer.
    """
    reply, normalized = unicodedata.normalize("NFKC", reply), normalize_answer(reply)
    for exact_answers in (list(map(str.lower, letters)), list(map(normalize_answer, texts))):
        if normalized in exact_answers:
            return exact_answers.index(normalized)

    def is_delimited(match: regex.Match[str]) -> bool:
        return bool(_DELIMITER.match(reply, match.end()))

    matches = list(regex.finditer(_STANDALONE_LETTER % "|".join(letters), reply))
    # `A` and `I` are ordinary words in many languages, so an option's text is better evidence.
    could_be_words = all(match[1] in "AI" and not is_delimited(match) for match in matches)
    if could_be_words and texts:
        index = extract_label(reply, texts)
        if index is not None:
            return index
    after_colon = [m for m in matches if _AFTER_COLON.search(reply, endpos=m.start())]
    at_line_start = [
        m for m in matches if _AT_LINE_START.search(reply, endpos=m.start()) and is_delimited(m)
    ]
    for candidates in (matches, after_colon, at_line_start):
        named = {match[1] for match in candidates}
        if len(named) == 1:
            return letters.index(named.pop())
    return None


def extract_final_number(reply: str, language: str) -> Decimal | None:
    """Return the number in `\\boxed{}`, or the one right after `####`, or else the last one."""
    return next(iter(_final_number_values(reply, language)), None)


def final_number_equals(reply: str, expected: Decimal, language: str) -> bool | None:
    """Return whether the reply's final number is `expected`, or None if it has no number.

    An ambiguous number matches each value that it could mean. In a language with a decimal comma,
    `1,250` matches both 1.25 and 1250. In any language, a space or a Chinese or Arabic comma
    before three digits may be a thousands separator.
    """
    variants = dict.fromkeys((reply, _POSSIBLE_THOUSANDS_SEPARATOR.sub("\u202f", reply)))
    values = [value for text in variants for value in _final_number_values(text, language)]
    if not values:
        return None
    return any(abs(value - expected) <= Decimal("1e-6") for value in values)


def _final_number_values(reply: str, language: str) -> list[Decimal]:
    """Return every value that the reply's final number could mean, the likeliest first."""
    boxed = extract_last_boxed(reply)
    if boxed and (numbers := find_number_candidates(_simplify_latex(boxed), language)):
        return numbers[0]
    reply = _simplify_latex(reply)
    if answers := _GSM8K_ANSWER.findall(reply):
        return next(iter(find_number_candidates(answers[-1], language)), [])
    return next(reversed(find_number_candidates(reply, language)), [])


def extract_last_boxed(reply: str) -> str:
    """Return the content of the reply's last `\\boxed{}`, or an empty string."""
    return next(reversed(_BOXED.findall(reply)), "{}")[1:-1]


def _simplify_latex(text: str) -> str:
    """Rewrite minus signs, LaTeX separators and simple fractions for the number parser."""
    text = _BEFORE_MINUS.sub(" ", text.replace("\uff0d", "-"))
    text = text.replace("{,}", ",").replace("\\,", "\u202f").replace("\\!", "")
    return re.sub(r"\\[dt]?frac\{(\d+)\}\{(\d+)\}", r"\1/\2", text)


def math_answer_equals(reply: str, expected: str, language: str) -> bool | None:
    """Return whether the reply's final answer has the same value as the LaTeX `expected`.

    Returns None if the reply has no answer that can be parsed.
    """
    from math_verify import parse, verify

    # math-verify only knows English number formats, so plain numbers go to our own parser.
    expected_number = parse_number(expected, language)
    if expected_number is not None:
        boxed = _simplify_latex(extract_last_boxed(reply))
        has_latex = boxed or re.search(r"[\\^$]", reply)
        if parse_number(boxed, language) is not None or not has_latex:
            return final_number_equals(reply, expected_number, language)
    # math-verify implements its timeout with a signal, which only works in the main thread.
    timeout = 5 if threading.current_thread() is threading.main_thread() else None
    prediction = parse(reply, parsing_timeout=timeout)
    if not prediction:
        return None
    gold = parse(f"\\boxed{{{expected}}}", parsing_timeout=timeout)
    return bool(verify(gold, prediction, timeout_seconds=timeout))
