"""Choose the rejected token that starts a loop, and the chosen tokens that would avoid it."""

from bisect import bisect_right
from collections import Counter
from random import Random
from statistics import fmean, median
from typing import NamedTuple
from unicodedata import category

import numpy as np

from endonym.checks.loops import Loop
from endonym.model.chat.renderer import ChatRenderer

_TEMPERATURE, _MIN_P = 0.1, 0.01
_KEPT_FRACTION = 0.7


class PreferenceRow(NamedTuple):
    """One training row for FTPO.

    It holds token ids and not text, because the context may end inside a multi-token character.
    """

    context: list[int]
    rejected: int
    chosen: list[int]


def find_rejected_index(renderer: ChatRenderer, tokens: list[int], loop: Loop) -> int | None:
    """Return the index of the token that starts the first word of the loop's second repetition.

    Rejecting a token in the middle of a word would teach the model to misspell.
    """
    text, start = renderer.decode(tokens), loop.start + loop.period
    letters = [n for n in range(start, start + loop.period) if text[n].isalnum()]
    word_starts = (n for n in letters if category(text[n - 1])[0] not in "LMN")
    start = next(word_starts, letters[0] if letters else start)

    def characters_in(count: int) -> int:
        """Count the characters of the first `count` tokens, including an incomplete last one."""
        decoded = renderer.decode(tokens[:count])
        if not decoded.endswith("\ufffd"):
            return len(decoded)
        # Some decoders also garble the bytes before an incomplete character, so try without it.
        prefixes = (renderer.decode(tokens[:n]) for n in range(max(0, count - 3), count + 1))
        return 1 + max(len(prefix.rstrip("\ufffd")) for prefix in prefixes)

    index = bisect_right(range(len(tokens) + 1), start, key=characters_in) - 1
    return index if index < len(tokens) else None


def choose_alternatives(
    renderer: ChatRenderer, rejected: int, logits: dict[int, float]
) -> list[int]:
    """Return the chosen tokens: the other tokens that pass min-p 0.01 at temperature 0.1.

    Blank tokens, and the rejected word with other case or spacing, are not alternatives.
    """
    rejected_text = renderer.decode([rejected]).strip().casefold()

    def is_alternative(token: int) -> bool:
        text = renderer.decode([token]).strip().casefold()
        is_variant = text == rejected_text and "\ufffd" not in text
        return token != rejected and bool(text) and not is_variant

    candidates = {token: logit for token, logit in logits.items() if is_alternative(token)}
    threshold = max(candidates.values(), default=0) + _TEMPERATURE * np.log(_MIN_P)
    return [token for token, logit in candidates.items() if logit >= threshold]


def downsample_frequent(rows: list[PreferenceRow], rng: Random) -> list[PreferenceRow]:
    """Keep 70% of the rows, dropping mostly those whose rejected or chosen tokens are frequent.

    The model would otherwise learn to avoid or favour those words everywhere.
    """
    if not rows:
        return []
    rejected = Counter(row.rejected for row in rows)
    chosen = Counter(token for row in rows for token in row.chosen)
    median_rejected, median_chosen = median(rejected.values()), median(chosen.values())

    def sampling_key(row: PreferenceRow) -> float:
        """Return a random key. Taking the largest is weighted sampling without replacement."""
        weight = min(1, median_rejected / rejected[row.rejected]) ** 0.3
        weight *= fmean(min(1, median_chosen / chosen[token]) ** 0.5 for token in row.chosen)
        return float(rng.random() ** (1 / weight))

    return sorted(rows, key=sampling_key, reverse=True)[: max(1, int(_KEPT_FRACTION * len(rows)))]
