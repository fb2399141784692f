"""Where a looping reply could have turned off, and to which tokens."""

from bisect import bisect_right
from collections import Counter
from random import Random
from statistics import fmean, median
from typing import NamedTuple
from unicodedata import category

import numpy as np

from endonym.checks.loops import Loop
from endonym.model.chat.renderer import Format

_TEMPERATURE, _LEAST = 0.1, 0.01
_MOST_KEPT = 0.7


class Turning(NamedTuple):
    """A row for FTPO, as ids: where a letter takes several tokens, the place may lie inside one."""

    context: list[int]
    rejected: int
    chosen: list[int]


def second_copy(form: Format, tokens: list[int], loop: Loop) -> int | None:
    """The token that opens its first word. To reject the middle of one would teach misspelling."""
    text, start = form.decode(tokens), loop.start + loop.unit
    letters = [n for n in range(start, start + loop.unit) if text[n].isalnum()]
    openings = (n for n in letters if category(text[n - 1])[0] not in "LMN")
    start = next(openings, letters[0] if letters else start)

    def written(count: int) -> int:
        """A letter that is begun counts."""
        if not (so_far := form.decode(tokens[:count])).endswith("\ufffd"):
            return len(so_far)
        # Some decoders spoil all the bytes before it too, so it is also tried without its own.
        shorter = (form.decode(tokens[:n]) for n in range(max(0, count - 3), count + 1))
        return 1 + max(len(text.rstrip("\ufffd")) for text in shorter)

    at = bisect_right(range(len(tokens) + 1), start, key=written) - 1
    return at if at < len(tokens) else None


def alternatives(form: Format, rejected: int, logits: dict[int, float]) -> list[int]:
    """Those that a temperature of 0.1 leaves within a hundredth of the best other token."""
    word = form.decode([rejected]).strip().casefold()

    def is_other(token: int) -> bool:
        text = form.decode([token]).strip().casefold()
        is_variant = text == word and "\ufffd" not in text
        return token != rejected and bool(text) and not is_variant

    others = {token: logit for token, logit in logits.items() if is_other(token)}
    least = max(others.values(), default=0) + _TEMPERATURE * np.log(_LEAST)
    return [token for token, logit in others.items() if logit >= least]


def thinned(found: list[Turning], chance: Random) -> list[Turning]:
    """Frequent tokens, on either side, lose rows, so that no word is simply banned or favoured."""
    if not found:
        return []
    rejected = Counter(one.rejected for one in found)
    chosen = Counter(token for one in found for token in one.chosen)
    usual_rejected, usual_chosen = median(rejected.values()), median(chosen.values())

    def lot(one: Turning) -> float:
        weight = min(1, usual_rejected / rejected[one.rejected]) ** 0.3
        weight *= fmean(min(1, usual_chosen / chosen[token]) ** 0.5 for token in one.chosen)
        return float(chance.random() ** (1 / weight))

    return sorted(found, key=lot, reverse=True)[: max(1, int(_MOST_KEPT * len(found)))]
