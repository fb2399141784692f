"""Distinguish verse from boilerplate by the layout of a document's lines.

The refrain of a song repeats just as a menu or a running head does, but it is part of the text and
must stay. In this module, `word_counts` holds the number of words in each line of the document.
"""

import re
from collections import Counter
from itertools import groupby

import numpy as np

_MAX_VERSE_WORDS = 12  # in one line
_MIN_MEAN_VERSE_WORDS = 2.5  # per line of a stanza; menu items are shorter
_MAX_MEAN_VERSE_CHARS = 55  # per line of a stanza; prose is wrapped wider
_PROSE_LINE_WORDS = 20  # a longer line is a paragraph of prose
_SHORT_PAGE_WORDS = 40
_FULL_PAGE_WORDS = 150
_MARKUP = re.compile(r"[|<>©]|://|\]\(|^\s*[#*•+-]+\s")


def is_running_head(word_counts: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> bool:
    """Return whether a repeated passage is a page header or footer, rather than a refrain.

    Occurrence `i` of the passage covers the lines `starts[i]:ends[i]`. Running heads are separated
    by paragraphs of prose, or by full pages of about equal length. Refrains are separated by a few
    short lines.
    """
    between = word_counts[ends[0] : starts[-1]]
    words_before = np.concatenate([[0], np.cumsum(between)])
    gaps = words_before[starts[1:] - ends[0]] - words_before[ends[:-1] - ends[0]]
    lower_quartile, median, upper_quartile = np.percentile(gaps, [25, 50, 75])
    is_mostly_prose = 2 * between[between > _PROSE_LINE_WORDS].sum() > between.sum()
    if is_mostly_prose:
        return bool(median >= _SHORT_PAGE_WORDS)
    return bool(lower_quartile >= _FULL_PAGE_WORDS and upper_quartile <= 3 * lower_quartile)


def verse_lines(lines: list[str], word_counts: list[float], keys: list[int]) -> set[int]:
    """Return the indices of a poem's stanza lines and refrains, or none if it is not a poem.

    Equal lines have equal `keys`. A document is a poem if over half of its words are in such
    lines. One block of short lines could be a menu, so a poem also needs two stanzas or a refrain.
    """
    half_of_words = sum(word_counts) / 2
    short_lines = [n for n, count in enumerate(word_counts) if 0 < count <= _MAX_VERSE_WORDS]
    if sum(word_counts[n] for n in short_lines) <= half_of_words:
        return set()
    candidates = [n for n in short_lines if not _MARKUP.search(lines[n])]
    stanzas = [run for run in _consecutive_runs(candidates) if _is_stanza(run, lines, word_counts)]
    key_counts = Counter(keys[n] for n in candidates)
    refrains = {n for n in candidates if key_counts[keys[n]] > 1}
    verse = {n for stanza in stanzas for n in stanza} | refrains
    is_mostly_verse = sum(word_counts[n] for n in verse) > half_of_words
    return verse if is_mostly_verse and (len(stanzas) > 1 or refrains) else set()


def _consecutive_runs(indices: list[int]) -> list[list[int]]:
    """Group ascending indices into runs: `[1, 2, 5]` gives `[[1, 2], [5]]`."""
    groups = groupby(enumerate(indices), lambda pair: pair[1] - pair[0])
    return [[index for _, index in group] for _, group in groups]


def _is_stanza(run: list[int], lines: list[str], word_counts: list[float]) -> bool:
    """Return whether consecutive lines are too long for a menu and too short for wrapped prose.

    The last line is left out of the width, because it is short in wrapped prose too.
    """
    return (
        len(run) > 1
        and sum(word_counts[n] for n in run) >= _MIN_MEAN_VERSE_WORDS * len(run)
        and sum(len(lines[n].strip()) for n in run[:-1]) <= _MAX_MEAN_VERSE_CHARS * (len(run) - 1)
    )
