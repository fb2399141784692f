"""The size, the licences and a sample of a text, which is all that a forecast knows of it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

from endonym.checks.reply_language import ReplyLanguageCheck
from endonym.data.option_checks import OptionUsage
from endonym.text.batching import batch_by_size

_SAMPLE_CHARS = 400_000
_LANGUAGE_ID_CHARS = 500  # enough text to identify its language


@dataclass(frozen=True)
class TextStats:
    """Describes documents or rows that exist, or that a step is expected to write."""

    bytes: float = 0
    rows: float = 0
    sample: list[str] = field(default_factory=list)
    generated_tokens: float = 0
    """For an evaluation task: the tokens that a model must generate to answer it."""
    licenses: Mapping[str, float] = field(default_factory=dict)
    """The fraction of the text under each licence. The name is empty where none is given."""
    warnings: tuple[str, ...] = ()
    """Warnings about the files that the text was read from."""
    usage: OptionUsage | None = None
    """Which read options had an effect. It is known only if every file was read to its end."""

    def scaled(self, factor: float) -> TextStats:
        """Return these statistics with the bytes and the rows multiplied by `factor`."""
        return replace(self, bytes=self.bytes * factor, rows=self.rows * factor)

    def up_to(self, max_bytes: float | None) -> TextStats:
        """Return these statistics scaled down to `max_bytes`, if the text is larger."""
        return self.scaled(min(1, max_bytes / max(self.bytes, 1))) if max_bytes else self

    def with_licenses(self, is_kept: Callable[[str], bool]) -> TextStats:
        """Return the part whose licence is kept, or all the text if the licences are unknown."""
        if not self.licenses:
            return self
        kept = {name: fraction for name, fraction in self.licenses.items() if is_kept(name)}
        return replace(self.scaled(sum(kept.values())), licenses=as_fractions(kept))

    def in_language(self, code: str) -> TextStats:
        """Return the part that is in a language, estimated from the sample."""
        if not self.sample:
            return self
        chunks = map("\n".join, batch_by_size(self.sample, len, _LANGUAGE_ID_CHARS))
        matching = list(filter(ReplyLanguageCheck(code, []).in_language, chunks))
        fraction = len("".join(matching).encode()) / max(1, len("\n".join(self.sample).encode()))
        return replace(self.scaled(fraction), sample=matching)

    def __add__(self, other: TextStats) -> TextStats:
        """Combine two texts. Each contributes to the sample in proportion to its size."""
        total_bytes, both = self.bytes + other.bytes, (self, other)
        sample = [
            passage
            for stats in both
            for passage in subsample(stats.sample, stats.bytes / max(total_bytes, 1))
        ]
        license_bytes = {
            name: sum(stats.bytes * stats.licenses.get(name, 0) for stats in both)
            for name in {**self.licenses, **other.licenses}
        }
        return TextStats(
            bytes=total_bytes,
            rows=self.rows + other.rows,
            sample=sample,
            generated_tokens=self.generated_tokens + other.generated_tokens,
            licenses=as_fractions(license_bytes),
        )


BUILT_IN_ENGLISH = TextStats(bytes=5000, rows=5)
"""The default amount of built-in English, which steps use when they are given no text."""


def as_fractions(amounts: Mapping[str, float]) -> dict[str, float]:
    """Normalise amounts so that they add up to 1, and leave out the zeros."""
    total = sum(amounts.values())
    return {name: amount / total for name, amount in amounts.items() if amount}


def subsample(texts: list[str], fraction: float = 1) -> list[str]:
    """Keep evenly spaced texts, so that they fill at most `fraction` of a full-size sample."""
    stride = 1 + int(sum(map(len, texts)) / max(fraction * _SAMPLE_CHARS, 1))
    return texts[::stride]
