"""Tells verse from boilerplate by the layout of a document's lines.

A refrain repeats as a menu or a running head does, but it is part of the text. `sizes` is the
number of words in each line.
"""

import re
from collections import Counter
from itertools import groupby

import numpy as np

_VERSE_WORDS = 12  # the most in a line of verse
_VERSE_WIDTH = 55  # characters, on average; prose is wrapped wider
_PROSE_WORDS = 20  # a longer line is a paragraph of prose
_SHORT_PAGE, _FULL_PAGE = 40, 150  # words
_MARKUP = re.compile(r"[|<>©]|://|\]\(|^\s*[#*•+-]+\s")


def is_running_head(sizes: np.ndarray, firsts: np.ndarray, afters: np.ndarray) -> bool:
    """Whether a passage that stands at the lines `firsts` to `afters` returns with each page.

    Between running heads lie paragraphs of prose, or full pages of about equal length. Between
    refrains lie a few short lines.
    """
    between = sizes[afters[0] : firsts[-1]]
    before = np.concatenate([[0], np.cumsum(between)])
    gaps = before[firsts[1:] - afters[0]] - before[afters[:-1] - afters[0]]
    lower, middle, upper = np.percentile(gaps, [25, 50, 75])
    if 2 * between[between > _PROSE_WORDS].sum() > between.sum():
        return bool(middle >= _SHORT_PAGE)
    return bool(lower >= _FULL_PAGE and upper <= 3 * lower)


def verse_lines(lines: list[str], sizes: list[float], keys: list[int]) -> set[int]:
    """The numbers of a poem's stanza lines and refrains; none if the document is not mostly verse.

    Equal lines have equal `keys`. One block of short lines could be a menu, so a poem needs two
    stanzas or a line that returns.
    """
    half = sum(sizes) / 2
    short = [at for at, size in enumerate(sizes) if 0 < size <= _VERSE_WORDS]
    if sum(sizes[at] for at in short) <= half:
        return set()
    plain = [at for at in short if not _MARKUP.search(lines[at])]
    runs = ([at for _, at in run] for _, run in groupby(enumerate(plain), lambda at: at[1] - at[0]))
    stanzas = [
        run
        for run in runs
        if len(run) > 1
        and sum(sizes[at] for at in run) >= 2.5 * len(run)
        and sum(len(lines[at].strip()) for at in run[:-1]) <= _VERSE_WIDTH * (len(run) - 1)
    ]
    verse = {at for stanza in stanzas for at in stanza}
    counts = Counter(keys[at] for at in plain)
    refrains = {at for at in plain if counts[keys[at]] > 1}
    is_poem = sum(sizes[at] for at in verse | refrains) > half and (len(stanzas) > 1 or refrains)
    return verse | refrains if is_poem else set()
