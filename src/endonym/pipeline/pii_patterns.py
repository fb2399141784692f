"""Find and mask e-mail addresses and phone numbers (PII), in any script's letters and digits."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Container, Iterator

import regex

EMAIL, PHONE = "[email]", "[phone]"
_SEPARATORS = " \xa0\u2009\u202f()./‐‑–－-"
CONTACT_PREFILTER = rf"@|%(?:25)?40|\p{{Nd}}(?:[{_SEPARATORS}]{{0,3}}\p{{Nd}}){{5}}"
"""A fast RE2 pattern. A text that does not match it has no e-mail address or phone number."""

# Scripts without spaces are excluded, because an address would otherwise match its whole sentence.
_LETTER = r"[[\p{L}\p{M}\p{Nd}]--[\p{Line_Break=ID}\p{Line_Break=SA}\p{Line_Break=CJ}]]"
_AT_SIGN = re.compile("@|%(?:25)?40")  # In a URL it may be percent-encoded, even twice.
_MAILBOX = regex.compile(rf"(?rV1){_LETTER}(?:{_LETTER}|[._%+'\-]){{0,63}}")
_DOMAIN = regex.compile(
    rf"(?V1)(?:(?:{_LETTER}|-){{1,63}}\.){{1,8}}"
    rf"(?!(?:png|jpe?g|gif|svg|webp)\b)(?:[A-Za-z]{{2,24}}|[{_LETTER}--\p{{Nd}}]{{2,24}})"
)
_DIGIT_RUN = re.compile(rf"\d(?:[{_SEPARATORS}]{{0,3}}+\d){{5,40}}+")
_TO_ASCII_SEPARATORS = str.maketrans("\xa0\u2009\u202f‐‑－", "   ---")
_NUMBER_PREFIX = re.compile(r"(?:\(?\+ ?\(?|\()?\Z")
_NON_PHONE_PREFIX = re.compile(
    r"(?:[A-Za-z_=#$£€]|(?<![Tt]e)[A-Za-z]-|[A-Za-z]/|\d[.,:]|ISBN:? )\Z"
)
_PHONE_LABEL = re.compile(r"(?i)(?:\b(?:tel|fax|wa\.me)|phone|mobile|whatsapp)[=/_-]\Z")
_PHONE_WORD = re.compile(r"(?i)\b(?:tel|tlf|fax|(?:tele)?phone|mobile|whatsapp)[.: ]{1,3}\Z")
_NON_PHONE_SUFFIX = re.compile(r"(?![xX]\d)[A-Za-z_%]|[:,]\d\d?(?!\d)")
_NOT_A_PHONE = re.compile(
    r"[0-3]?\d([ ./-])[01]?\d\1(\d\d|[12]\d{3})(\b\1?[–-].*|(?<=\d{4}) .*)?"  # a date
    r"|[12]\d{3}[./-]\d\d?[./-]\d\d?( .*)?"
    r"|((1\d|20)\d\d *)+|(?=.*[(–-])(\(?[12]\d{3}\)?[ –-]*)+"  # years, or a range in any era
    r"|[0-2]?\d\.[0-5]\d ?[–-] ?[0-2]?\d\.[0-5]\d|[0-2]\d[03]0 ?[–-] ?[0-2]\d[03]0"  # hours
    r"|[1-9]\d{0,2}([ .]000)+|[1-9]\d{0,2}( \d{3}){1,2} 000|\d+\.\d+"  # an amount
    r"|[1-9]\d{0,2}(\.\d{1,3}){3,}"  # a section, a version or a network address
    r"|(\d[ .-]+)+\d+|\d\.\d.*|.*  .*  .*"  # counting, or a table's row
)
_NORTH_AMERICAN = re.compile(r"(1[ -])?(\([2-9]\d\d\) ?|[2-9]\d\d[.-])\d{3}[.-]\d{4}")
_DIGIT_GROUP = re.compile(r"(?:\(?\+ ?)?\(?\d(?:(?:(?!(?<=\d{4})/\d{3})\S)*\d)?")
_ANY_COUNTRY = re.compile(
    r"(?!\d+000\Z)\d{9,}|\d{1,4}([ /-]\d{2,4}){2,}"
    r"|(\(\d{1,5}\) ?|(?=.{8})\d{1,5}[ -])\d{2}[\d -]{2,}"
)
_TIMESTAMP = re.compile(r"(19|20)\d\d[01]\d[0-3]\d([ -]?[0-2]\d[0-5]\d(\d\d)?)?")
_NUMBER_IN_FILE_NAME = re.compile(  # As in "chat_9841234567.txt", but no UUID or Unix time.
    r"(?:(?<=[^\W\d][_-])(?<!-[0-9a-f]{4}-)(?!1[5-9]\d{8}\b)|%2[Bb])(\d{9,15})(?![^\W_]|\.\d)"
)
_LAST_WORD = regex.compile(rf"(?rV1)(?:{_LETTER}|[._%+'@\-]){{0,128}}")
_LAST_DIGITS = regex.compile(rf"(?r)[\d+{_SEPARATORS}]{{0,64}}")

IsNational = Callable[[str, str], bool]
"""Decides whether a number with no country code is a phone number.

It is given the number in ASCII, and its first digit as it was written, which shows the script.
"""


def mask_in_any_country(text: str, known_numbers: Container[str] = ()) -> str:
    """Mask contact details when the country is unknown: anything shaped like a phone number goes.

    Dates, decimals, round amounts, numbers with commas and the `known_numbers` stay.
    """

    def looks_like_phone(number: str, _: str) -> bool:
        if number in known_numbers or _TIMESTAMP.fullmatch(number):
            return False
        return bool(_ANY_COUNTRY.fullmatch(number))

    text = mask_contacts(text, looks_like_phone)[0]
    return _NUMBER_IN_FILE_NAME.sub(
        lambda match: PHONE if looks_like_phone(match[1], "") else match[0], text
    )


def find_digit_runs(text: str) -> Iterator[re.Match[str]]:
    """Yield each run of digits and separators that is long enough to be a phone number."""
    return _DIGIT_RUN.finditer(text)


def without_last_word(text: str) -> str:
    """Drop the last word or number of a truncated text. It could be half of a contact detail."""
    for pattern in (_LAST_WORD, _LAST_DIGITS):
        if match := pattern.match(text):
            text = text[: match.start()]
    return text


def mask_contacts(text: str, is_national: IsNational) -> tuple[str, Counter[str]]:
    """Replace contact details with `[email]` and `[phone]`, and count each kind.

    A number that starts with `+` or a trunk prefix 0 is recognised by its shape. `is_national`
    decides on the others.
    """
    spans = [(*span, EMAIL) for span in _email_spans(text)]
    for digits in _DIGIT_RUN.finditer(text):
        spans += [(*span, PHONE) for span in _phone_spans(digits, is_national)]
    parts, position, counts = [], 0, Counter[str]()
    for start, end, mask in sorted(spans, key=lambda span: (span[0], -span[1])):
        if start >= position:
            parts += [text[position:start], mask]
            counts[mask] += 1
        position = max(position, end)
    return "".join([*parts, text[position:]]), counts


def _email_spans(text: str) -> list[tuple[int, int]]:
    if "@" not in text and "%" not in text:
        return []
    spans = []
    for sign in _AT_SIGN.finditer(text):
        start, end = sign.span()
        mailbox, domain = _MAILBOX.match(text, max(0, start - 64), start), _DOMAIN.match(text, end)
        if mailbox and domain:
            spans.append((mailbox.start(), domain.end()))
    return spans


def _phone_spans(digits: re.Match[str], is_national: IsNational) -> list[tuple[int, int]]:
    """Find the phone numbers in a run of digits. It may hold two, or a year next to one."""
    text, (start, end) = digits.string, digits.span()
    prefix = _NUMBER_PREFIX.search(text, max(0, start - 4), start)
    if prefix and ("+" in prefix[0] or ")" in digits[0]):
        start = prefix.start()
    before = text[max(0, start - 24) : start]
    if _NON_PHONE_PREFIX.search(before) and not re.search(r"\d{6},\Z", before):
        is_international = text[start] == "+" and before[-1] in "=/_-"
        if not is_international and not _PHONE_LABEL.search(before):
            return []
    groups = [group.span() for group in _DIGIT_GROUP.finditer(text, start, end)]
    if _NON_PHONE_SUFFIX.match(text, end):  # The last digits belong to what follows, as in `(9am`.
        groups.pop()
    is_labelled = bool(_PHONE_WORD.search(before))  # It may then be local, with no area code.
    spans: list[tuple[int, int]] = []
    first = 0
    while first < len(groups):
        # Take the longest sequence of up to seven groups that is a phone number.
        for last in reversed(range(first, min(first + 7, len(groups)))):
            start, end = groups[first][0], groups[last][1]
            is_whole_run = first == 0 and last == len(groups) - 1
            if _is_phone(text[start:end], is_national, is_whole_run or bool(spans), is_labelled):
                spans.append((start, end))
                first = last
                break
        first += 1
    return spans


def _is_phone(
    written: str, is_national: IsNational, may_be_national: bool, is_labelled: bool
) -> bool:
    """Return whether some digits are a phone number.

    A national number has no prefix to recognise it by. So `may_be_national` allows one only where
    it is a whole run of digits, or follows another phone number.
    """
    number = written.translate(_TO_ASCII_SEPARATORS)
    if not number.isascii():
        number = "".join(str(unicodedata.decimal(char, char)) for char in number)
    digits = re.sub(r"\D", "", number.replace("(0)", ""))
    if not 6 <= len(digits) <= 15 or not number[-1].isdecimal() or _NOT_A_PHONE.fullmatch(number):
        return False
    if "+" in number or re.match(r"00[1-9]", digits):
        return _is_possible_international("+" + digits.removeprefix("00"))
    if _NORTH_AMERICAN.fullmatch(number) or (
        re.match(r"0[1-9]", digits) and 8 <= len(digits) <= 11
    ):
        return True
    return may_be_national and (
        is_labelled or is_national(number, next(filter(str.isdecimal, written)))
    )


def _is_possible_international(number: str) -> bool:
    import phonenumbers

    return bool(phonenumbers.is_possible_number_string(number, "ZZ"))
