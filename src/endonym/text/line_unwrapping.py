"""Joins lines that a program broke at the margin, and leaves verse, lists and tables alone."""

from functools import cache

import numpy as np
from numba import njit

from endonym.text.characters import runs_of
from endonym.text.whitespace import CLOSING, TERMINAL

NARROWEST, WIDEST = 45, 160
"""The margins, in columns, at which prose gets wrapped. Verse is narrower."""

(
    _SPACE,
    _UPPER,
    _LOWER,
    _WORD,
    _DIGIT,
    _TERMINAL,
    _CLOSING,
    _BULLET,
    _BLOCK,
    _HYPHEN,
    _UNSPACED,
    _WIDE,
) = (1 << bit for bit in range(12))
_CLASSES = {
    _SPACE: r"\s",
    _UPPER: r"\p{Lu}",
    _LOWER: r"\p{Ll}",
    _WORD: r"\p{L}\p{M}\p{N}",
    _DIGIT: r"\p{Nd}",
    _TERMINAL: TERMINAL + r"\|{}",
    _CLOSING: CLOSING,
    _BULLET: r"*+•▪◦●–—\-",
    _BLOCK: r"#\|>=",
    _HYPHEN: r"\-\u00ad",
    _UNSPACED: r"\p{Line_Break=ID}\p{Line_Break=SA}\p{Line_Break=CJ}，。、",
    _WIDE: r"\p{East_Asian_Width=W}\p{East_Asian_Width=F}",
}
# What is known of each line.
_FIRST, _LAST, _END, _WIDTH, _BREAKABLE = range(5)


@cache
def _flags() -> np.ndarray:
    table = np.zeros(0x110000, np.uint16)
    for flag, characters in _CLASSES.items():
        for run in runs_of(characters):
            table[run] |= flag
    return table


def unwrap(text: str) -> str:
    """One line for each paragraph, if the text is hard-wrapped. If it is not, the text itself."""
    if "\n" not in text:
        return text
    points = np.frombuffer(bytearray(text, "utf-32-le"), np.uint32)
    size = _unwrap(points, _flags())
    return str(points[:size].data, "utf-32-le") if size else text


@njit(cache=True, nogil=True)
def _unwrap(points: np.ndarray, flags: np.ndarray) -> int:
    """Rewrite `points` in place, and give their new length; or 0 if the text is not wrapped."""
    lines = _lines(points, flags)
    margin = _margin(points, flags, lines)
    if not margin:
        return 0
    size, start = 0, 0
    for n, line in enumerate(lines):
        end, after, glue = line[_END], line[_END] + 1, ord("\n")
        if line[_BREAKABLE] and _runs_on(points, flags, line, lines[n + 1], margin):
            end, after = line[_LAST] + 1, lines[n + 1, _FIRST]
            last = flags[points[end - 1]]
            # A hyphen at the break stays: only a dictionary could say that the margin put it there.
            hyphenated = last & _HYPHEN and flags[points[end - 2]] & _WORD
            glue = 0 if hyphenated or last & flags[points[after]] & _UNSPACED else ord(" ")
        for at in range(start, end):  # what is written never overtakes what is still to be read
            points[size + at - start] = points[at]
        size, start = size + end - start, after
        if glue and n < len(lines) - 1:
            points[size] = glue
            size += 1
    return size


@njit(cache=True)
def _lines(points: np.ndarray, flags: np.ndarray) -> np.ndarray:
    """A line is breakable if it is not short, and running text follows it."""
    ends = np.append(np.flatnonzero(points == ord("\n")), len(points))
    lines = np.zeros((len(ends), 5), np.int64)
    for n, end in enumerate(ends):
        start = ends[n - 1] + 1 if n else 0
        first, last = start, end - 1
        while first <= last and flags[points[first]] & _SPACE:
            first += 1
        while last >= first and flags[points[last]] & _SPACE:
            last -= 1
        width = 0
        if first <= last:
            width = (last + 1 - start) * (2 if flags[points[(first + last) // 2]] & _WIDE else 1)
            if n and not _opens_block(points[first:end], flags):
                above = lines[n - 1]
                heading = points[above[_FIRST]] == ord("#")
                forced = above[_END] - above[_LAST] > 2  # Markdown's two spaces
                above[_BREAKABLE] = 30 <= above[_WIDTH] <= WIDEST and not heading and not forced
        lines[n, :_BREAKABLE] = first, last, end, width
    return lines


@njit(cache=True)
def _opens_block(line: np.ndarray, flags: np.ndarray) -> bool:
    """A list item such as `- `, `2. ` or `(a) `, a heading, a quotation, a rule or a table row."""
    if len(line) < 3:
        return False
    if flags[line[0]] & _BLOCK or (
        flags[line[0]] & _BULLET and flags[line[1]] & (_SPACE | _HYPHEN)
    ):
        return True
    at = start = int(line[0] == ord("("))
    while at < min(start + 2, len(line) - 2) and flags[line[at]] & _WORD:
        at += 1
    numbered = line[at] == ord(".") and flags[line[0]] & _DIGIT
    return bool(at > start and (line[at] == ord(")") or numbered) and flags[line[at + 1]] & _SPACE)


@njit(cache=True)
def _ends_sentence(points: np.ndarray, flags: np.ndarray, line: np.ndarray) -> bool:
    at = line[_LAST]
    while at > line[_FIRST] and flags[points[at]] & (_CLOSING | _TERMINAL) == _CLOSING:
        at -= 1
    return bool(flags[points[at]] & _TERMINAL)


@njit(cache=True)
def _margin(points: np.ndarray, flags: np.ndarray, lines: np.ndarray) -> int:
    """The width that breaks in mid-sentence gather at, or 0 if they do not gather."""
    widths, lower = np.empty(len(lines), np.int64), np.empty(len(lines), np.bool_)
    breakable = broken = 0
    for n in np.flatnonzero(lines[:, _BREAKABLE]):
        breakable += 1
        following = flags[points[lines[n + 1, _FIRST]]]
        if not following & _UPPER and not _ends_sentence(points, flags, lines[n]):
            widths[broken], lower[broken] = lines[n, _WIDTH], following & _LOWER
            broken += 1
    if not broken:
        return 0
    margin = int(np.searchsorted(np.cumsum(np.bincount(widths[:broken])), broken * 3 // 4 + 1))
    near = cased = 0
    for at in range(broken):
        if 0.8 * margin <= widths[at] <= 1.15 * margin:
            near, cased = near + 1, cased + lower[at]
    # A line that goes on in lower case is good evidence. Without case, a list looks much the same.
    enough = cased >= 3 or (near >= breakable / 2 and (cased > 0 or near >= 4))
    return margin if enough and margin >= NARROWEST and near >= 0.6 * broken else 0


@njit(cache=True)
def _runs_on(
    points: np.ndarray, flags: np.ndarray, line: np.ndarray, after: np.ndarray, margin: int
) -> bool:
    """A line was broken if the next word would not have fitted on it."""
    end = after[_FIRST] + 1
    while end <= after[_LAST] and not flags[points[end]] & (_SPACE | _UNSPACED):
        end += 1
    needed = line[_WIDTH] + 1 + end - after[_FIRST]
    if line[_WIDTH] > 1.5 * margin:
        return False
    if _ends_sentence(points, flags, line):
        return needed > 0.97 * margin
    return needed > (0.6 if flags[points[after[_FIRST]]] & _LOWER else 0.85) * margin
