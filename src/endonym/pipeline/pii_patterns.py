"""Find e-mail addresses and phone numbers, in any script's letters and digits."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Container

import regex

EMAIL, PHONE = "[email]", "[phone]"
_BETWEEN = " \xa0\u2009\u202f()./‐‑–－-"
MAYBE = rf"@|%(?:25)?40|\p{{Nd}}(?:[{_BETWEEN}]{{0,3}}\p{{Nd}}){{5}}"
"""For RE2: a text without this holds neither."""

# Letters of scripts without spaces are left out, or an address would swallow its sentence.
_LETTER = r"[[\p{L}\p{M}\p{Nd}]--[\p{Line_Break=ID}\p{Line_Break=SA}\p{Line_Break=CJ}]]"
_AT = re.compile("@|%(?:25)?40")  # In a URL it may be percent-encoded, even twice.
_MAILBOX = regex.compile(rf"(?rV1){_LETTER}(?:{_LETTER}|[._%+'\-]){{0,63}}")
_DOMAIN = regex.compile(
    rf"(?V1)(?:(?:{_LETTER}|-){{1,63}}\.){{1,8}}"
    rf"(?!(?:png|jpe?g|gif|svg|webp)\b)(?:[A-Za-z]{{2,24}}|[{_LETTER}--\p{{Nd}}]{{2,24}})"
)
_NUMBER = re.compile(rf"\d(?:[{_BETWEEN}]{{0,3}}+\d){{5,40}}+")
_PLAIN = str.maketrans("\xa0\u2009\u202f‐‑－", "   ---")
_BEFORE = re.compile(r"(?:\(?\+ ?\(?|\()?\Z")
_PART_OF_SOMETHING = re.compile(
    r"(?:[A-Za-z_=#$£€]|(?<![Tt]e)[A-Za-z]-|[A-Za-z]/|\d[.,:]|ISBN:? )\Z"
)
_LABELLED = re.compile(r"(?i)(?:\b(?:tel|fax|wa\.me)|phone|mobile|whatsapp)[=/_-]\Z")
_GOES_ON = re.compile(r"(?![xX]\d)[A-Za-z_%]|[:,]\d\d?(?!\d)")
_OTHER_NUMBER = re.compile(
    r"[0-3]?\d([ ./-])[01]?\d\1(\d\d|[12]\d{3})(\b\1?[–-].*|(?<=\d{4}) .*)?"  # a date
    r"|[12]\d{3}[./-]\d\d?[./-]\d\d?( .*)?"
    r"|(\(?[12]\d{3}\)?[ –-]*)+"  # years
    r"|[0-2]?\d\.[0-5]\d ?[–-] ?[0-2]?\d\.[0-5]\d|[0-2]\d[03]0 ?[–-] ?[0-2]\d[03]0"  # hours
    r"|[1-9]\d{0,2}([ .]000)+|[1-9]\d{0,2}( \d{3}){1,2} 000|\d+\.\d+"  # an amount
    r"|[1-9]\d{0,2}(\.\d{1,3}){3,}"  # a section, a version or a network address
    r"|(\d[ .-]+)+\d+|\d\.\d.*|.*  .*  .*"  # counting, or a table's row
)
_NORTH_AMERICAN = re.compile(r"(1[ -])?(\([2-9]\d\d\) ?|[2-9]\d\d[.-])\d{3}[.-]\d{4}")
_GROUP = re.compile(r"(?:\(?\+ ?)?\(?\d(?:(?:(?!(?<=\d{4})/\d{3})\S)*\d)?")
_ANY_COUNTRY = re.compile(
    r"(?!\d+000\Z)\d{9,}|\d{1,4}([ /-]\d{2,4}){2,}"
    r"|(\(\d{1,5}\) ?|(?=.{8})\d{1,5}[ -])\d{2}[\d -]{2,}"
)
_TIME_STAMP = re.compile(r"(19|20)\d\d[01]\d[0-3]\d([ -]?[0-2]\d[0-5]\d(\d\d)?)?")
_IN_A_NAME = re.compile(  # As in "chat_9841234567.txt", but for a UUID's end and Unix time.
    r"(?:(?<=[^\W\d][_-])(?<!-[0-9a-f]{4}-)(?!1[5-9]\d{8}\b)|%2[Bb])(\d{9,15})(?![^\W_]|\.\d)"
)
_LAST_WORD = regex.compile(rf"(?rV1)(?:{_LETTER}|[._%+'@\-]){{0,128}}")
_LAST_DIGITS = regex.compile(rf"(?r)[\d+{_BETWEEN}]{{0,64}}")

IsNational = Callable[[str, str], bool]
"""Tells whether a number with no country code is a phone number.

It is given the number in ASCII, and its first digit as it was written.
"""


def mask_in_any_country(text: str, figures: Container[str] = ()) -> str:
    """Mask contacts when the country is unknown: whatever has the shape of a phone number goes.

    Dates, decimals, round amounts, numbers with commas and the given `figures` stay.
    """

    def has_the_shape(number: str, _: str) -> bool:
        is_other = number in figures or _TIME_STAMP.fullmatch(number)
        return not is_other and bool(_ANY_COUNTRY.fullmatch(number))

    text = mask_contacts(text, has_the_shape)[0]
    return _IN_A_NAME.sub(lambda found: PHONE if has_the_shape(found[1], "") else found[0], text)


def without_last_word(text: str) -> str:
    """Drop the end of a text that was cut off, since half of a contact cannot be recognised."""
    for pattern in (_LAST_WORD, _LAST_DIGITS):
        if end := pattern.match(text):
            text = text[: end.start()]
    return text


def mask_contacts(text: str, is_national: IsNational) -> tuple[str, Counter[str]]:
    """Return the text with `[email]` and `[phone]`, and how many of each it got.

    Numbers with a `+` or a trunk 0 are known by their shape. `is_national` decides on the others.
    """
    spans = [(*span, EMAIL) for span in _emails(text)]
    spans += [
        (*span, PHONE) for found in _NUMBER.finditer(text) for span in _phones(found, is_national)
    ]
    parts, at, counts = [], 0, Counter[str]()
    for start, end, kind in sorted(spans, key=lambda span: (span[0], -span[1])):
        if start >= at:
            parts += [text[at:start], kind]
            counts[kind] += 1
        at = max(at, end)
    return "".join([*parts, text[at:]]), counts


def _emails(text: str) -> list[tuple[int, int]]:
    spans = []
    for sign in _AT.finditer(text) if "@" in text or "%" in text else ():
        at, after = sign.span()
        mailbox, domain = _MAILBOX.match(text, max(0, at - 64), at), _DOMAIN.match(text, after)
        if mailbox and domain:
            spans.append((mailbox.start(), domain.end()))
    return spans


def _phones(found: re.Match[str], is_national: IsNational) -> list[tuple[int, int]]:
    """The numbers in a run of digits, which may hold two in a row, or a year beside one."""
    text, (start, end) = found.string, found.span()
    opening = _BEFORE.search(text, max(0, start - 4), start)
    if opening and ("+" in opening[0] or ")" in found[0]):
        start = opening.start()
    before = text[max(0, start - 24) : start]
    if _PART_OF_SOMETHING.search(before) and not re.search(r"\d{6},\Z", before):
        is_international = text[start] == "+" and before[-1] in "=/_-"
        if not is_international and not _LABELLED.search(before):
            return []
    groups = [group.span() for group in _GROUP.finditer(text, start, end)]
    if _GOES_ON.match(text, end):  # the last digits belong to what follows, as in `(9am`
        groups.pop()
    spans: list[tuple[int, int]] = []
    first = 0
    while first < len(groups):
        for last in reversed(range(first, min(first + 7, len(groups)))):
            whole = first == 0 and last == len(groups) - 1
            if _is_phone(
                text[groups[first][0] : groups[last][1]], is_national, whole or bool(spans)
            ):
                spans.append((groups[first][0], groups[last][1]))
                first = last
                break
        first += 1
    return spans


def _is_phone(written: str, is_national: IsNational, alone: bool) -> bool:
    number = written.translate(_PLAIN)
    if not number.isascii():
        number = "".join(str(unicodedata.decimal(c, c)) for c in number)
    digits = re.sub(r"\D", "", number.replace("(0)", ""))
    if not 6 <= len(digits) <= 15 or not number[-1].isdecimal() or _OTHER_NUMBER.fullmatch(number):
        return False
    if "+" in number or re.match(r"00[1-9]", digits):
        return _possible("+" + digits.removeprefix("00"))
    if _NORTH_AMERICAN.fullmatch(number) or (
        re.match(r"0[1-9]", digits) and 8 <= len(digits) <= 11
    ):
        return True
    return alone and is_national(number, next(filter(str.isdecimal, written)))


def _possible(number: str) -> bool:
    import phonenumbers

    return bool(phonenumbers.is_possible_number_string(number, "ZZ"))
