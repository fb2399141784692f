"""Verifiable format rules for a reply: its length, bullets, quotations, citations and JSON."""

import json
import re
import unicodedata
from collections.abc import Iterable, Iterator
from typing import Any

from endonym.checks.normalization import normalize_answer
from endonym.text.char_folding import split_words
from endonym.text.sentences import split_sentences

_BULLET = re.compile(r"\s*(?:[-*•–—+]|\d+[.)])\s+\S")
_QUOTATION = re.compile(r'"([^"]+)"|“([^”]+)”|«([^»]+)»|„([^“”]+)[“”]|「([^」]+)」|‘(.+?)’(?!\w)')
_CITATION = re.compile(r"\[([^\[\]]{1,80})\]")
_JSON_START = re.compile(r"[\[{]")


def text_length(text: str, unit: str) -> int:
    """Count the text's `words`, `sentences`, `lines` or `characters`, as `unit` says.

    A word is anything between spaces that contains a letter or a digit. Blank lines do not count.
    """
    if unit == "words":
        return sum(any(map(str.isalnum, word)) for word in text.split())
    if unit == "sentences":
        return sum(bool(split_words(sentence)) for sentence in split_sentences(text))
    if unit == "lines":
        return sum(bool(line.strip()) for line in text.splitlines())
    return len(normalize_verbatim(text))


def count_bullets(text: str) -> int:
    """Count the lines that start with a bullet or a list number."""
    return sum(bool(_BULLET.match(line)) for line in text.splitlines())


def normalize_verbatim(text: str) -> str:
    """Normalise only the Unicode form, apostrophes and whitespace, for a verbatim comparison."""
    return " ".join(unicodedata.normalize("NFC", text).replace("’", "'").split())


def extract_quotes(reply: str) -> list[str]:
    """Return the passages that the reply puts in quotation marks."""
    return ["".join(groups) for groups in _QUOTATION.findall(" ".join(reply.split()))]


def is_exact_quote(reply: str, expected: str) -> bool:
    """Return whether the reply is `expected` verbatim, or has exactly that in quotation marks."""
    expected, reply = normalize_verbatim(expected), normalize_verbatim(reply)
    in_quotation_marks = rf"[\"“«„「‘']\s*{re.escape(expected)}\s*[\"”“»」']"
    return reply == expected or bool(re.search(in_quotation_marks, reply))


def quotes_are_in_source(reply: str, source: str) -> bool:
    """Return whether the reply has at least one quotation, and `source` contains all of them."""
    quotes, source = extract_quotes(reply), normalize_verbatim(source)
    return bool(quotes) and all(normalize_verbatim(quote) in source for quote in quotes)


def extract_citations(reply: str) -> list[str]:
    """Return the ids that the reply cites in square brackets, as in `[2]` or `[C1, E1]`."""
    return [name.strip() for ids in _CITATION.findall(reply) for name in re.split("[,;]", ids)]


def extract_json_values(text: str) -> Iterator[Any]:
    """Yield the JSON objects and lists in a text, ignoring prose and code fences around them."""
    decoder, position = json.JSONDecoder(strict=False), 0
    while start := _JSON_START.search(text, position):
        try:
            value, position = decoder.raw_decode(text, start.start())
            yield value
        except json.JSONDecodeError as error:
            # Skip what was parsed: a valid value inside broken JSON is not the answer.
            position = max(error.pos, start.end())
        except (RecursionError, ValueError):
            return


def to_normalized_set(value: Any) -> set[str]:
    """Convert a JSON list to a set of normalised strings, so that two lists can be compared.

    Named entities give the same set in either usual form: `[{"type": "LOC", "text": "Bangor"}]`
    or `{"LOC": ["Bangor"]}`.
    """
    if isinstance(value, dict):
        value = [
            {"type": entity_type, "text": name}
            for entity_type, names in value.items()
            for name in _non_empty_elements(names)
        ]
    return set(map(_normalize_element, _non_empty_elements(value)))


def _non_empty_elements(value: Any) -> list[Any]:
    elements = value if isinstance(value, list) else [value]
    return [element for element in elements if element not in ("", None)]


def _normalize_element(element: Any) -> str:
    parts: Iterable[Any] = element.values() if isinstance(element, dict) else [element]
    return ": ".join(sorted(normalize_answer(str(part)) for part in parts))


def set_f1(predicted: set[str], expected: set[str]) -> float:
    """Return the F1 score, the harmonic mean of precision and recall. Two empty sets score 1."""
    if not predicted and not expected:
        return 1.0
    return 2 * len(predicted & expected) / (len(predicted) + len(expected))
