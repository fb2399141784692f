"""How answers are normalised for grading: without case and punctuation, but with every letter.

Deduplication folds more away, since it looks for copies. Here `ʻai` and `ai` are two words.
"""

import unicodedata
from functools import cache

import regex

from endonym.text.char_folding import is_unspaced
from endonym.text.numbers import one_number

_DOTLESS_I = "\u0131"
_LETTER = r"[\p{L}\p{M}]"
_IN_WORD = r"[\p{L}\p{M}\p{N}]"
# People type all of these for one another. Only the first kind cannot be a quotation mark.
_GLOTTAL, _GLOTTALS = "\u02bc", "\u02b9\u02bb\u02bc\u02bd\ua78b\ua78c"
_APOSTROPHES = "'\u2018\u2019`\u00b4\u05f3\uff07"
# Unicode counts tone letters and length marks such as ˥ and ꞉ as symbols.
_MODIFIER = regex.compile(
    r"[\u02b0-\u02ff\u1d2c-\u1d6a\u1d9b-\u1dbf\u207f\ua700-\ua721\ua789\ua78a]"
)
# Joiners and Mongolian's selectors are a part of spelling. Armenian has punctuation inside words.
_SILENT = regex.compile(
    r"(?V1)[[\p{Default_Ignorable_Code_Point}\u055b\u055c\u055e\u055f\u0640]"
    r"--[\u200c\u200d\u180b-\u180f]]"
)
_IDLE_JOINER = regex.compile(
    rf"(?<!{_LETTER})[\u200c\u200d]+|(?<=\p{{Latin}})[\u200c\u200d]+|\u200c+(?!{_LETTER})"
)
_QUOTED = regex.compile(rf"(?<!{_IN_WORD})'(?=\S)([^\n]{{1,500}}?)(?<=\S)'(?!{_IN_WORD})")
_SIGN = r"(?<!\w)[-−](?=\d)|[<>=≤≥+×÷\p{Sc}]|(?<=\w)#|(?<=\d)/(?=\d)"
_PUNCTUATION = regex.compile(
    rf"(?V1)(?P<sign>{_SIGN})"
    rf"|(?P<spelling>(?<={_LETTER})'|'(?={_LETTER})|(?<={_LETTER})·(?={_LETTER})"
    rf"|{_MODIFIER.pattern})"
    r"|[\p{P}\p{S}\p{Z}\p{Cc}]"
)


def normal(text: str, unquote: bool = True) -> str:
    """Return `text` in lower case, without punctuation, with one form of the apostrophe.

    Accents, tone marks, glottal stops, joiners, digits and signs stay. With `unquote`, a pair of
    apostrophes around some words is taken for quotation marks, and removed.
    """
    return _normalized(text, unquote).replace(_GLOTTAL, "'")


def same_text(reply: str, expected: str) -> bool:
    """Whether they are equal once normalised. A word may begin and end with a glottal stop."""
    return any(
        normal(one, unquote) == normal(other, unquote)
        for one, other in {(reply, expected), _with_dotless_i(reply, expected)}
        for unquote in (True, False)
    )


def mentions(text: str, phrase: str) -> bool:
    """Whether `phrase` stands in `text` as whole words."""
    return bool(phrases_in(text, [phrase]))


def phrases_in(text: str, phrases: list[str]) -> list[int]:
    """Return the indices of the phrases that `text` mentions, other than inside a longer one."""
    text, *phrases = _with_dotless_i(text, *phrases)
    rest, named = _normalized(text), []
    for at in sorted(range(len(phrases)), key=lambda at: -len(phrases[at])):
        rest, count = _whole(phrases[at]).subn("|", rest)
        named += [at] if count else []
    return named


def _with_dotless_i(*texts: str) -> tuple[str, ...]:
    """In an alphabet with a dotless i, as in Turkish, `I` is the capital of that letter."""
    if not any(_DOTLESS_I in text for text in texts):
        return texts
    return tuple(unicodedata.normalize("NFC", text).replace("I", _DOTLESS_I) for text in texts)


def _whole(phrase: str) -> regex.Pattern[str]:
    """An apostrophe between letters may part two words, as in `l'école`. At an edge it may not."""
    phrase = normal(phrase)
    pattern = f"['{_GLOTTAL}]".join(map(regex.escape, phrase.split("'")))
    if is_unspaced(phrase):
        return regex.compile(pattern)
    before = rf"(?<!{_IN_WORD}|(?<!{_IN_WORD})')"
    return regex.compile(rf"{before}{pattern}(?!{_IN_WORD}|'(?!{_IN_WORD}))")


def _normalized(text: str, unquote: bool = True) -> str:
    if (number := one_number(text.strip().rstrip("."), "eng")) is not None:
        return f"{number.normalize():f}"  # so that 5.0 is 5
    plain = _IDLE_JOINER.sub("", "".join(map(_character, text)))
    plain = _QUOTED.sub(r" \1 ", plain) if unquote else plain
    plain = " ".join(_PUNCTUATION.sub(_kept, plain).split())
    return unicodedata.normalize("NFC", plain or text.strip())


@cache
def _character(character: str) -> str:
    if character in _GLOTTALS + _APOSTROPHES:
        return _GLOTTAL if character in _GLOTTALS else "'"
    if _SILENT.match(character):
        return ""
    if _MODIFIER.match(character):
        return character
    if character.isdecimal():
        return str(unicodedata.decimal(character))
    # Not `casefold`, which would make Maße and Masse one word.
    return unicodedata.normalize("NFKD", character.replace("İ", "i")).lower().replace("ς", "σ")


def _kept(found: regex.Match[str]) -> str:
    if sign := found["sign"]:
        return " -" if sign in "-−" else f" {sign} "
    return found["spelling"] or " "
