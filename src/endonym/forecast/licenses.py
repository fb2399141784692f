"""Describes how much of a text has certain licences, for a plan's warnings."""

from collections.abc import Callable

from endonym.forecast.text_stats import TextStats

_MAX_NAMED = 5  # licences in one warning


def describe_licensed(text: TextStats, matches: Callable[[str], bool]) -> str:
    """Describe the text whose licence matches, as '12% of the text (NAME)', or '' if none does."""
    fractions = {name: fraction for name, fraction in text.licenses.items() if matches(name)}
    if not fractions:
        return ""
    largest_first = sorted(fractions, key=lambda name: -fractions[name])
    names = [name for name in largest_first if name][:_MAX_NAMED]
    amount = f"{max(sum(fractions.values()), 0.01):.0%} of the text"
    return f"{amount} ({', '.join(names)})" if names else amount
