"""Mask keys in text that is shown, stored or sent."""

SHORTEST_PART = 8
KEY_MASK = "[key]"

_parts: frozenset[str] = frozenset()


def register_secret(value: str) -> None:
    """Have `scrub` mask a secret, such as an API key, for as long as this process runs.

    A value under 8 characters is a placeholder such as "none", and masking it would spoil ordinary words.
    """
    global _parts  # Replaced whole, so that a thread in `scrub` never sees it change.
    _parts |= {value[at : at + SHORTEST_PART] for at in range(len(value) - SHORTEST_PART + 1)}


def scrub(text: str) -> str:
    """Mask any 8 or more consecutive characters of a registered secret, since servers quote parts of a key."""
    hidden = set()
    for part in _parts:
        at = text.find(part)
        while at >= 0:
            hidden.update(range(at, at + SHORTEST_PART))
            at = text.find(part, at + 1)
    if not hidden:
        return text
    return "".join(
        letter if at not in hidden else "" if at - 1 in hidden else KEY_MASK
        for at, letter in enumerate(text)
    )
