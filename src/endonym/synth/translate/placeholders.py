"""Hides what a translator must not touch behind placeholders, and puts it back."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import reduce
from typing import NamedTuple

import regex

from endonym.synth.rows import Rejected
from endonym.synth.translate.code import BLOCK, IDENTIFIER

SEPARATOR = "⟦SEP⟧"

_PLACEHOLDER = re.compile(r"⟦[^⟦⟧]{0,12}⟧")
_NUMERIC = regex.compile(r"[\p{Nd}\p{No}⟦⟧]")
_CHANGING = re.compile(r"(?<=\d⟧)[.]?⟦(?:N|EQ)\d|(?<![^\s(])[-−]⟦")
_BRACES = reduce(lambda inner, _: rf"(?:\{{(?:[^{{}}]++|{inner})*+\}})", range(6), "(?!)")
_NUMBER = r"\d+(?:[.,:/]\d+)*"
_TERM = rf"\({{0,4}}[$£€]?\.?{_NUMBER}%?\){{0,4}}"
_KINDS = {
    "CODE": rf"```.*?```|(?<![^\n])(?:```.*|~~~\w*\n.*?\n~~~)|`[^`\n]+`|{BLOCK}"
    r"|<(?P<tag>code|pre)>.*?</(?P=tag)>"
    r"|\[asy\].*?\[/asy\]|<tool_call>.*?</tool_call>|[⟦⟧]"
    r"|</?[a-zA-Z][\w-]*(?: [\w-]+=[^<>\n]*)?/?>|<<[^<>\n]*>>|####(?= ?[-\d$])|\{[a-z_]+\}",
    "URL": r"(?:https?://|www\.)[^\s<>\"⟦⟧]*[^\s<>\"⟦⟧.,;:!?)\]]|\b[\w.+-]{1,64}@[\w-]+(?:\.[\w-]+)+",
    "ID": IDENTIFIER,
    "JSON": r'(?:\[\s*)?\{\s*"|\[\s*"',
    "DOLLARS": r"(?<!\\)\$(?:[^$\\]|\\.)+\$",
    "EQ": r"\$\$.+?\$\$|\\\[.+?\\\]|\\\(.+?\\\)|\\begin\{(?P<name>[\w*]+)\}.*?\\end\{(?P=name)\}"
    rf"|\\[a-zA-Z]+{_BRACES}*|(?<![\w.]){_TERM}(?: *[-+*/×÷=x^] *{_TERM})+",
    "N": rf"\b[A-Z][A-Za-z]?(?:[A-Z][a-z]?)*\d[A-Za-z\d]*|(?:(?<![\w.])\.)?{_NUMBER}",
}
_HIDDEN = regex.compile("|".join(f"(?P<{k}>{v})" for k, v in _KINDS.items()), regex.DOTALL)
_WORDS_IN_MATHS = regex.compile(rf"\\(?:text\w*|mbox|begin|end)\s*{_BRACES}|\\[a-zA-Z]+")
_PROSE = regex.compile(r"\p{Ll}{2,}[,.?]? +\p{L}\p{Ll}+|^\.?\d[\d,.]* \p{L}{3}| (and|or) \w*$")


class Masked(NamedTuple):
    """The parts of one item, such as a question and its solution."""

    parts: list[str]
    hidden: dict[str, str]
    """What each placeholder stands for."""

    @classmethod
    def of(cls, parts: Sequence[str], names: Sequence[str] = ()) -> "Masked":
        """`names` are hidden too, wherever they stand as whole words."""
        hidden: dict[str, str] = {}
        counts: Counter[str] = Counter()

        def mask(text: str) -> Iterator[str]:
            at = 0
            for kind, start, end in _spans(text, names):
                counts[kind] += 1
                hidden[placeholder := f"⟦{kind}{counts[kind]}⟧"] = text[start:end]
                yield text[at:start] + placeholder
                at = end
            yield text[at:]

        return cls(["".join(mask(part)) for part in parts], hidden)

    def text(self) -> str:
        return f"\n{SEPARATOR}\n".join(part.strip() for part in self.parts)

    def like(self, reply: str) -> "Masked":
        """A translation of `text`, if each placeholder is back once and in its own part."""
        parts = [part.strip() for part in reply.split(SEPARATOR)]
        if len(parts) != len(self.parts):
            wanted = f"{SEPARATOR} {len(self.parts) - 1} times, not {len(parts) - 1}"
            raise Rejected("placeholders", f"It must have {wanted}.", reply)
        for ours, theirs in zip(self.parts, parts, strict=True):
            wanted_here, found = (Counter(_PLACEHOLDER.findall(part)) for part in (ours, theirs))
            if wrong := [*(wanted_here - found), *(found - wanted_here)]:
                said = f"These were lost, repeated, moved or made up: {' '.join(wrong[:8])}."
                raise Rejected("placeholders", said, reply)
            if stray := set(_NUMERIC.findall(_PLACEHOLDER.sub("", theirs))) - set(
                _NUMERIC.findall(_PLACEHOLDER.sub("", ours))
            ):
                said = f"It has {min(stray)}, which the text has not. Number words stay words."
                raise Rejected("placeholders", said, reply)
            if len(_CHANGING.findall(theirs)) > len(_CHANGING.findall(ours)):
                raise Rejected("placeholders", "It joins two numbers, or adds a minus sign.", reply)
            if _lines(theirs) > _lines(ours) or (_lines(ours) and not theirs):
                raise Rejected("layout", "It must have the text's lines, and no others.", reply)
        return Masked(list(map(_spaced_like, self.parts, parts)), self.hidden)

    def restored(self) -> list[str]:
        return [_PLACEHOLDER.sub(lambda found: self.hidden[found[0]], part) for part in self.parts]

    def prose(self) -> list[str]:
        """What is left of each part for a translator."""
        return [_PLACEHOLDER.sub(" ", part).strip() for part in self.parts]


def _spans(text: str, names: Sequence[str]) -> Iterator[tuple[str, int, int]]:
    named = "|".join(map(re.escape, sorted(filter(None, names), key=len, reverse=True)))
    name = re.compile(rf"(?<!\w)(?:{named})(?!\w)") if named else None
    at = 0
    for kind, start, end in [*_by_form(text), ("", len(text), len(text))]:
        yield from (("NAME", *m.span()) for m in (name.finditer(text, at, start) if name else ()))
        yield from [(kind, start, end)] if kind else []
        at = end


def _by_form(text: str) -> Iterator[tuple[str, int, int]]:
    at = 0
    while found := _HIDDEN.search(text, at, concurrent=False):
        kind, (start, at) = str(found.lastgroup), found.span()
        if kind == "JSON":
            at = _end_of_json(text, start)
        elif kind == "DOLLARS":
            kind, at = "EQ", at if _is_maths(found[0][1:-1], text[at : at + 1]) else start
        if at > start:
            yield kind, start, at
        else:
            at += 1


def _end_of_json(text: str, start: int) -> int:
    try:
        return json.JSONDecoder(strict=False).raw_decode(text, start)[1]
    except (ValueError, RecursionError):
        return start


def _is_maths(inside: str, after: str) -> bool:
    """Not what stands between two prices, as in `$5 and $6`."""
    is_price = re.match(r" ?[\d.<(]", inside) and re.match(r"[\d<]", after)
    return not is_price and not _PROSE.search(_WORDS_IN_MATHS.sub("#", inside))


def _lines(text: str) -> int:
    return sum(bool(line.strip()) for line in text.splitlines())


def _spaced_like(original: str, text: str) -> str:
    start = len(original) - len(original.lstrip())
    return original[:start] + text + original[start + len(original.strip()) :]
