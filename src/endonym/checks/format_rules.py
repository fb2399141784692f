"""Whether a reply keeps to a form: its length, its bullets, its quotes, its citations, JSON."""

import json
import re
import unicodedata
from collections.abc import Iterable, Iterator
from typing import Any

from endonym.checks.answers import normal
from endonym.text.char_folding import split_words
from endonym.text.sentences import sentences

_BULLET = re.compile(r"\s*(?:[-*•–—+]|\d+[.)])\s+\S")
_QUOTED = re.compile(r'"([^"]+)"|“([^”]+)”|«([^»]+)»|„([^“”]+)[“”]|「([^」]+)」|‘(.+?)’(?!\w)')
_CITED = re.compile(r"\[([^\[\]]{1,80})\]")
_OPENING = re.compile(r"[\[{]")


def length_in(text: str, unit: str) -> int:
    """Words stand between spaces and have a letter or a digit."""
    if unit == "words":
        return sum(any(map(str.isalnum, word)) for word in text.split())
    if unit == "sentences":
        return sum(bool(split_words(sentence)) for sentence in sentences(text))
    if unit == "lines":
        return sum(bool(line.strip()) for line in text.splitlines())
    return len(as_written(text))


def count_bullets(text: str) -> int:
    """Lines that begin with a bullet or a number."""
    return sum(bool(_BULLET.match(line)) for line in text.splitlines())


def as_written(text: str) -> str:
    """Only the Unicode form, the shape of apostrophes and the kind of white space are let go."""
    return " ".join(unicodedata.normalize("NFC", text).replace("’", "'").split())


def quotes(reply: str) -> list[str]:
    """What stands in quotation marks."""
    return ["".join(parts) for parts in _QUOTED.findall(" ".join(reply.split()))]


def is_quote(reply: str, wanted: str) -> bool:
    """Whether the reply is `wanted`, letter for letter, or has just that in quotation marks."""
    wanted, reply = as_written(wanted), as_written(reply)
    around = rf"[\"“«„「‘']\s*{re.escape(wanted)}\s*[\"”“»」']"
    return reply == wanted or bool(re.search(around, reply))


def quotes_truly(reply: str, source: str) -> bool:
    """Whether the reply has a quotation, and all that it has are in `source`."""
    found, source = quotes(reply), as_written(source)
    return bool(found) and all(as_written(quote) in source for quote in found)


def citations(reply: str) -> list[str]:
    """The ids in square brackets, as in `[2]` or `[C1, E1]`."""
    return [name.strip() for inside in _CITED.findall(reply) for name in re.split("[,;]", inside)]


def json_values(text: str) -> Iterator[Any]:
    """The objects and lists in a text, whatever words or code fences are around them."""
    decoder, at = json.JSONDecoder(strict=False), 0
    while opening := _OPENING.search(text, at):
        try:
            value, at = decoder.raw_decode(text, opening.start())
            yield value
        except json.JSONDecodeError as error:
            at = max(error.pos, opening.end())  # a part of broken JSON is not the answer
        except (RecursionError, ValueError):
            return


def members(value: Any) -> set[str]:
    """A list as a set. An entity is an object in one, or a name in the list for its type."""
    if isinstance(value, dict):
        value = [{0: kind, 1: one} for kind, some in value.items() for one in _listed(some)]
    return set(map(_member, _listed(value)))


def _listed(value: Any) -> list[Any]:
    return [one for one in (value if isinstance(value, list) else [value]) if one not in ("", None)]


def _member(value: Any) -> str:
    parts: Iterable[Any] = value.values() if isinstance(value, dict) else [value]
    return ": ".join(sorted(normal(str(part)) for part in parts))


def f1(found: set[str], wanted: set[str]) -> float:
    """The harmonic mean of precision and recall. Two empty sets agree."""
    return 2 * len(found & wanted) / (len(found) + len(wanted)) if found or wanted else 1.0
