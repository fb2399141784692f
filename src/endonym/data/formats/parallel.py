"""Parallel text. One side is the document, and the other goes into its metadata."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import zip_longest
from typing import Any
from xml.etree.ElementTree import Element

from endonym.data.file_io import unpacked
from endonym.data.formats.plain import numbered_lines
from endonym.data.formats.xml import LANGUAGE, elements
from endonym.data.read_options import Reading
from endonym.data.records import Fault, Piece, Records, Unreadable, in_batches
from endonym.pipeline.errors import UserError
from endonym.text.languages import language_code, macrolanguage

_FORMATTING = {"bpt", "ept", "it", "ph", "ut"}


def pair(english: str, translation: str, language: str | None, reading: Reading) -> dict[str, Any]:
    """The record of a sentence and its translation."""
    if reading.side == "english":
        return {"text": english, "language": "eng", "translation": translation}
    return {"text": translation, "language": language, "english": english}


def read_aligned(piece: Piece, reading: Reading) -> Iterator[Records | Fault]:
    """Two files, line by line. If their lengths differ, no pair can be trusted."""
    yield from in_batches(_aligned(piece, reading))


def _aligned(piece: Piece, reading: Reading) -> Iterator[tuple[int, dict[str, Any]] | Fault]:
    assert piece.english
    sides = (numbered_lines(side, reading) for side in (piece, piece.english))
    for number, both in enumerate(zip_longest(*sides), 1):
        try:
            translation, english = (line[1].decode().strip() if line else "" for line in both)
        except UnicodeDecodeError:
            yield Fault.not_utf8(number)
            continue
        if None in both and (translation or english):
            raise UserError(
                f"{piece.path} and {piece.english.path} are not aligned: "
                f"only one of them has a line {number:,}."
            )
        if translation or english:
            yield number, pair(english, translation, None, reading)


def read_tmx(piece: Piece, reading: Reading) -> Iterator[Records | Fault]:
    """A translation memory. With `--language`, only that language's segments are taken."""
    yield from in_batches(_units(piece, reading))


def _units(piece: Piece, reading: Reading) -> Iterator[tuple[int, dict[str, Any]] | Fault]:
    wanted = reading.language if reading.language != "eng" else None
    with unpacked(piece) as file:
        if b"<tmx" not in file.peek(4096).replace(b"\0", b""):
            raise Unreadable("it is not a translation memory")
        for number, (unit, _) in enumerate(elements(file, {"tu"}), 1):
            sides = {
                _language(side): _segment(side.find("seg")).strip() for side in unit.iter("tuv")
            }
            english = sides.pop("eng", "")
            if wanted:
                same = [s for c, s in sides.items() if macrolanguage(c) == macrolanguage(wanted)]
                sides = {wanted: same[0]} if same else {}
            if not sides:
                yield Fault("untranslated", "it lacks the language", number, english)
            for language, translation in sides.items():
                yield number, pair(english, translation, language, reading)


def _language(side: Element) -> str:
    tag = side.get(LANGUAGE) or side.get("lang") or "und"
    with suppress(ValueError):
        return language_code(tag)
    return tag


def _segment(element: Element | None) -> str:
    """The text without the formatting codes that translation tools embed."""
    if element is None:
        return ""
    if element.tag in _FORMATTING:
        return " " if element.tag == "ph" and "br" in (element.text or "").lower() else ""
    return (element.text or "") + "".join(_segment(child) + (child.tail or "") for child in element)
