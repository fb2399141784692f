"""Counts what a text is made of: the language's letters, other letters, symbols and junk."""

from enum import IntEnum
from functools import cache

import numpy as np
from numba import njit

from endonym.text.characters import runs_of
from endonym.text.ragged import Ragged


class Trait(IntEnum):
    """What a character is, to a language with certain scripts."""

    SYMBOL = 0  # digits and punctuation too
    SPACE = 1
    SILENT = 2
    OURS = 3
    FOREIGN = 4
    JUNK = 5  # what a failed decoding or a private font leaves


@cache
def traits(scripts: tuple[str, ...]) -> np.ndarray:
    """Every code point's trait."""
    own = "".join(rf"\p{{Script_Extensions={script}}}" for script in scripts)
    patterns = {
        Trait.SPACE: r"\s",
        Trait.FOREIGN: r"\p{L}\p{M}",
        Trait.OURS: rf"[\p{{L}}\p{{M}}]&&[{own}\p{{Script=Inherited}}\p{{Script=Common}}]",
        Trait.SILENT: r"\p{Default_Ignorable_Code_Point}",
        Trait.JUNK: r"[\p{Co}\ufffd]--[\uf020-\uf0ff]",  # but not the bullets of symbol fonts
    }
    table = np.full(0x110000, Trait.SYMBOL, np.uint8)
    table[0xF0000:] = Trait.JUNK
    for trait, pattern in patterns.items():
        for run in runs_of(pattern):
            table[run] = trait
    return table


def count_traits(texts: Ragged, scripts: tuple[str, ...]) -> np.ndarray:
    """For each text, the UTF-8 bytes of each trait. Bytes let an ideograph outweigh a letter."""
    counts = np.zeros((len(texts.offsets) - 1, len(Trait)), np.int64)
    _count(*texts, traits(scripts), counts)
    return counts


@njit(cache=True, nogil=True)
def _count(points: np.ndarray, bounds: np.ndarray, table: np.ndarray, counts: np.ndarray) -> None:
    for row in range(len(bounds) - 1):
        for point in points[bounds[row] : bounds[row + 1]]:
            counts[row, table[point]] += 1 + (point > 0x7F) + (point > 0x7FF)
