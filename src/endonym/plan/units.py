"""Rough figures, as people say them."""


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{max(1, seconds):.0f} s"
    if seconds < 90 * 60:
        return f"{seconds / 60:.0f} min"
    return f"{seconds / 3600:,.1f} h"


def size(count: float) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{max(1, count / 1e6):.0f} MB"


def count_of(number: float) -> str:
    """To two figures, as a recipe takes it: 40k, 1.5m."""
    rounded = float(f"{number:.2g}")
    for letter, scale in (("b", 1e9), ("m", 1e6), ("k", 1e3)):
        if rounded >= scale:
            return f"{rounded / scale:g}{letter}"
    return f"{rounded:g}"
