"""Read parallel text: line-aligned files, and TMX translation memories.

One side becomes the document's text, and the other goes into its metadata.
"""

from collections.abc import Iterator
from contextlib import suppress
from itertools import zip_longest
from typing import Any
from xml.etree.ElementTree import Element

from endonym.data.file_io import open_decompressed
from endonym.data.formats.plain import numbered_lines
from endonym.data.formats.xml import XML_LANG, iter_elements
from endonym.data.read_options import ReadOptions
from endonym.data.records import FileSplit, ReadError, Records, UnreadableError, batch_records
from endonym.pipeline.errors import UserError
from endonym.text.languages import language_code, macrolanguage

_FORMATTING_TAGS = {"bpt", "ept", "it", "ph", "ut"}


def pair_record(
    english: str, translation: str, language: str | None, options: ReadOptions
) -> dict[str, Any]:
    """Build the record of a sentence pair. `options.side` chooses which side is the text."""
    if options.side == "english":
        return {"text": english, "language": "eng", "translation": translation}
    return {"text": translation, "language": language, "english": english}


def read_aligned(split: FileSplit, options: ReadOptions) -> Iterator[Records | ReadError]:
    """Yield a record for each pair of lines in two line-aligned files.

    Files of different lengths raise a `UserError`, because then no pair can be trusted.
    """
    yield from batch_records(_aligned_pairs(split, options))


def _aligned_pairs(
    split: FileSplit, options: ReadOptions
) -> Iterator[tuple[int, dict[str, Any]] | ReadError]:
    assert split.english
    sides = (numbered_lines(side, options) for side in (split, split.english))
    for number, line_pair in enumerate(zip_longest(*sides), 1):
        try:
            translation, english = (line[1].decode().strip() if line else "" for line in line_pair)
        except UnicodeDecodeError:
            yield ReadError.not_utf8(number)
            continue
        if None in line_pair and (translation or english):
            raise UserError(
                f"{split.path} and {split.english.path} are not aligned: "
                f"only one of them has a line {number:,}. Give both files the same number of lines."
            )
        if translation or english:
            yield number, pair_record(english, translation, None, options)


def read_tmx(split: FileSplit, options: ReadOptions) -> Iterator[Records | ReadError]:
    """Yield a record for each translated segment. `--language` selects one language's segments."""
    yield from batch_records(_translation_units(split, options))


def _translation_units(
    split: FileSplit, options: ReadOptions
) -> Iterator[tuple[int, dict[str, Any]] | ReadError]:
    wanted = options.language if options.language != "eng" else None
    with open_decompressed(split) as file:
        if b"<tmx" not in file.peek(4096).replace(b"\0", b""):
            raise UnreadableError("it is not a translation memory")
        for number, (unit, _) in enumerate(iter_elements(file, {"tu"}), 1):
            sides = {
                _variant_language(side): _segment_text(side.find("seg")).strip()
                for side in unit.iter("tuv")
            }
            english = sides.pop("eng", "")
            if wanted:
                matching = [
                    segment
                    for code, segment in sides.items()
                    if macrolanguage(code) == macrolanguage(wanted)
                ]
                sides = {wanted: matching[0]} if matching else {}
            if not sides:
                yield ReadError("untranslated", "it lacks the language", number, english)
            for language, translation in sides.items():
                yield number, pair_record(english, translation, language, options)


def _variant_language(side: Element) -> str:
    tag = side.get(XML_LANG) or side.get("lang") or "und"
    with suppress(ValueError):
        return language_code(tag)
    return tag


def _segment_text(element: Element | None) -> str:
    """Return a segment's text without the formatting codes that translation tools embed."""
    if element is None:
        return ""
    if element.tag in _FORMATTING_TAGS:
        return " " if element.tag == "ph" and "br" in (element.text or "").lower() else ""
    return (element.text or "") + "".join(
        _segment_text(child) + (child.tail or "") for child in element
    )
