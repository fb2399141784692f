"""Finds the answer in a reply: a letter, a label, a number or a formula."""

import re
import threading
import unicodedata
from collections.abc import Sequence
from decimal import Decimal

import regex

from endonym.checks.normalization import mentions as mentions
from endonym.checks.normalization import normal as normal
from endonym.checks.normalization import phrases_in
from endonym.text.numbers import one_number, readings_in

LETTERS = "ABCDEFGHIJKLMNOPQRSTUVWXYZ"

_BOX = regex.compile(r"\\boxed\s*(\{(?:[^{}]++|(?1))*+\})")
_AFTER_MARK = re.compile(r"####\s*([-−$£€]*\d(?!\d*\. \w).*)")  # and not a numbered heading
_MAY_GROUP = re.compile(r"(?<=\d)[ \uff0c\u060c](?=\d{3}(?!\d))")
# Where no space is written before a number, a dash after a letter is a minus sign.
_BEFORE_MINUS = regex.compile(
    r"(?<=[\p{Han}\p{Hiragana}\p{Katakana}\p{Line_Break=Complex_Context}])(?=[-−]\d)"
)
_ALONE = r"(?<![\p{Latin}\p{N}°]|\p{L}['’ʼ-])(%s)(?![\p{Latin}\p{N}]|['’ʼ-]\p{Latin})"
_ANNOUNCED = regex.compile(r"(?r)[^\n][:՝][ *(]*\Z")
_LEADING = regex.compile(r"(?rm)^[ *(]*\Z")
_SET_OFF = regex.compile(r"[ \t]*(?:[.,:;!)\]*\"'”’»}։।。–-]|$)", regex.MULTILINE)


def lettered(choices: Sequence[str]) -> str:
    pairs = zip(LETTERS, choices, strict=False)
    return "\n".join(f"{letter}. {choice}" for letter, choice in pairs)


def chosen_label(reply: str, labels: Sequence[str]) -> int | None:
    """The one label that the reply names. `Nac ydw` does not name `Ydw` as well."""
    if all(len(label) == 1 and label.isascii() and label.isupper() for label in labels):
        return chosen_letter(reply, labels)
    named = phrases_in(reply, list(labels))
    return named[0] if len(named) == 1 else None


def chosen_letter(reply: str, letters: Sequence[str], texts: Sequence[str] = ()) -> int | None:
    """The letter that the reply gives, or else the one of `texts` that it repeats.

    Of several letters, it is the one after a colon, or the one that heads a line. Otherwise, as
    when a reply lists them all, it gives none.
    """
    reply, said = unicodedata.normalize("NFKC", reply), normal(reply)
    for exact in (list(map(str.lower, letters)), list(map(normal, texts))):
        if said in exact:
            return exact.index(said)
    found = list(regex.finditer(_ALONE % "|".join(letters), reply))
    could_be_words = all(m[1] in "AI" and not _SET_OFF.match(reply, m.end()) for m in found)
    if could_be_words and texts and (by_text := chosen_label(reply, texts)) is not None:
        return by_text
    announced = [m for m in found if _ANNOUNCED.search(reply, endpos=m.start())]
    leading = [m for m in found if _LEADING.search(reply, endpos=m.start())]
    for some in (found, announced, [m for m in leading if _SET_OFF.match(reply, m.end())]):
        if len(named := {match[1] for match in some}) == 1:
            return letters.index(named.pop())
    return None


def final_number(reply: str, language: str) -> Decimal | None:
    """The number in `\\boxed{}` or straight after `####`, or else the last one."""
    return next(iter(_final_readings(reply, language)), None)


def ends_in_number(reply: str, expected: Decimal, language: str) -> bool | None:
    """Whether the reply's final number is `expected`. None if it has no number.

    In a language with a decimal comma, `1,250` is right for both 1.25 and 1250. In any language,
    a space or a Chinese or Arabic comma before three digits may group thousands.
    """
    texts = dict.fromkeys((reply, _MAY_GROUP.sub("\u202f", reply)))
    readings = [one for text in texts for one in _final_readings(text, language)]
    return any(same_number(one, expected) for one in readings) if readings else None


def _final_readings(reply: str, language: str) -> list[Decimal]:
    if (box := last_box(reply)) and (numbers := readings_in(_plain_maths(box), language)):
        return numbers[0]
    reply = _plain_maths(reply)
    if marked := _AFTER_MARK.findall(reply):
        return next(iter(readings_in(marked[-1], language)), [])
    return next(reversed(readings_in(reply, language)), [])


def last_box(reply: str) -> str:
    return next(reversed(_BOX.findall(reply)), "{}")[1:-1]


def _plain_maths(text: str) -> str:
    text = _BEFORE_MINUS.sub(" ", text.replace("\uff0d", "-"))
    text = text.replace("{,}", ",").replace("\\,", "\u202f").replace("\\!", "")
    return re.sub(r"\\[dt]?frac\{(\d+)\}\{(\d+)\}", r"\1/\2", text)


def same_number(one: Decimal, other: Decimal) -> bool:
    return abs(one - other) <= Decimal("1e-6")


def same_maths(reply: str, expected: str, language: str) -> bool | None:
    """Whether the reply ends in a value equal to the LaTeX `expected`. None if it has none."""
    from math_verify import parse, verify

    # math-verify knows only English's way of writing a number.
    if (number := one_number(expected, language)) is not None:
        box = _plain_maths(last_box(reply))
        if one_number(box, language) is not None or not (box or re.search(r"[\\^$]", reply)):
            return ends_in_number(reply, number, language)
    seconds = 5 if threading.current_thread() is threading.main_thread() else None  # by a signal
    if not (given := parse(reply, parsing_timeout=seconds)):
        return None
    gold = parse(f"\\boxed{{{expected}}}", parsing_timeout=seconds)
    return bool(verify(gold, given, timeout_seconds=seconds))
