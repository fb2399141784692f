"""Mix several data sources in set proportions.

All sequences have the same length, so a fraction of the sequences is that fraction of the tokens.
A run has one or more phases, each with its own mixture weights.
"""

import math
from collections.abc import Sequence

import numpy as np

from endonym.pipeline.errors import UserError
from endonym.pipeline.manifest import Table
from endonym.pipeline.mix_table import MixRow
from endonym.train.data.sequences import Dataset, Sequences
from endonym.train.steps import Train, parse_phase

Phases = Sequence[tuple[float, Sequence[float]]]
"""For each phase, the fraction of the run at which it begins, and its mixture weights."""
_TEXT_TO_OTHERS = 1.5
_UPSAMPLED_EPOCHS = 4
"""In a short run without weights, a small source is repeated up to this many times."""


def apportion(weights: Sequence[float] | np.ndarray, total: int) -> np.ndarray:
    """Return whole numbers that are proportional to `weights` and add up to `total`."""
    bounds = np.round(np.cumsum(weights) / np.sum(weights) * total)
    return np.diff(bounds, prepend=0).astype(np.int64)


def _run_fractions(phases: Phases) -> np.ndarray:
    """Return the `(phases, sources)` fractions of the whole run, which add up to 1."""
    lengths = np.diff([start for start, _ in phases], append=1)
    weights = np.array([weights for _, weights in phases], float)
    return lengths[:, None] * weights / weights.sum(1, keepdims=True)


def allocate_sequences(phases: Phases, total: int, limits: np.ndarray) -> np.ndarray | None:
    """Divide `total` sequences into `(phases, sources)` counts, within each source's limit.

    A source that would exceed its limit is scaled down equally in all phases, and the others make
    up the difference. If they cannot, the result is None.
    """
    fractions = _run_fractions(phases)
    lengths = apportion(fractions.sum(1), total)
    for _ in range(1000):
        counts = np.array(list(map(apportion, fractions, lengths)))
        over = counts.sum(0) > limits
        if not over.any():
            return counts
        wanted = (fractions / fractions.sum(1, keepdims=True) * lengths[:, None]).sum(0)
        fractions[:, over] *= np.clip(limits[over] / wanted[over], 1e-9, 1 - 0.5 / total)
        fractions /= fractions.sum(1, keepdims=True)
    return None


def plan_mix(
    step: Train, names: list[str], unique_tokens: list[int], flops_per_token: float
) -> np.ndarray:
    """Return the `(phases, sources)` sequence counts for the step's budget, or refuse the mix."""
    phases: Phases = [
        (start, np.where(unique_tokens, weights, 0).tolist())  # An empty source gets nothing.
        for start, weights in [(0.0, step.weights or unique_tokens), *map(parse_phase, step.phases)]
    ]
    if step.tokens:
        total = math.ceil(step.tokens / step.context)
    elif step.flops:
        total = math.floor(step.flops / flops_per_token / step.context)
    else:
        tokens = (step.epochs or 0) * unique_tokens[0] / _run_fractions(phases)[:, 0].sum()
        total = math.floor(tokens / step.context)
    total = max(1, total)
    if not step.weights and len(unique_tokens) > 1:
        total = max(total, int(np.count_nonzero(unique_tokens)))
        phases = [(0.0, _default_sequences(np.array(unique_tokens) / step.context, total, step))]
    limits = np.full(len(unique_tokens), math.inf)
    if step.max_epochs:
        limits = np.floor(np.array(unique_tokens) * step.max_epochs / step.context)
    counts = allocate_sequences(phases, total, limits)
    if counts is None:
        sizes = ", ".join(
            f"{name} has {size:,}" for name, size in zip(names, unique_tokens, strict=True)
        )
        raise UserError(
            f"{total * step.context:,} tokens cannot be drawn with at most {step.max_epochs:g} "
            f"epochs of each data source: {sizes}. Lower --tokens, raise --max-epochs, or add text."
        )
    if (starved := np.flatnonzero((counts.sum(0) == 0) & np.greater(unique_tokens, 0))).size:
        raise UserError(
            f"{names[starved[0]]} would get none of the run's {total:,} sequences. "
            "Raise its weight or --tokens."
        )
    return counts


def _default_sequences(unique_sequences: np.ndarray, total: int, step: Train) -> list[float]:
    """Divide `total` sequences among sources that have no weights. Each gets at least one.

    Sources are weighted by the square root of their size (temperature sampling), up to a limit on
    their epochs. Text gets the larger part, since every one of its tokens teaches the language,
    unless `kind_weights` sets each kind's part.
    """
    weights = np.sqrt(unique_sequences)
    kinds = np.split(weights, np.cumsum([len(step.corpus), len(step.pairs)]))  # views of `weights`
    text, pairs, conversations = (kind.sum() for kind in kinds)
    text = max(text, _TEXT_TO_OTHERS * (pairs + conversations))
    for kind, total_weight in zip(
        kinds, step.kind_weights or (text, pairs, conversations), strict=True
    ):
        kind *= total_weight / (kind.sum() or 1)
    epochs = step.epochs or max(total / unique_sequences.sum(), _UPSAMPLED_EPOCHS)
    fractions = capped_fractions(weights, epochs * unique_sequences / total)
    has_data = unique_sequences > 0
    return (has_data + apportion(fractions, total - has_data.sum())).tolist()


def capped_fractions(weights: np.ndarray, caps: np.ndarray) -> np.ndarray:
    """Return fractions in proportion to `weights`, except that none exceeds its cap."""
    fractions = weights / weights.sum()
    for _ in weights:  # Each round may push another fraction over its cap.
        capped = fractions >= caps - 1e-12
        if capped.any() and not capped.all():
            scaled_up = fractions * (1 - caps[capped].sum()) / fractions[~capped].sum()
            fractions = np.where(capped, caps, scaled_up)
    return np.minimum(fractions, caps) / np.minimum(fractions, caps).sum()


def mix_table(names: list[str], unique_tokens: list[int], trained_tokens: list[int]) -> Table:
    """Tabulate each data source's size, tokens trained on, fraction of the mix and epochs."""
    rows: list[list[str | int | float | None]] = [
        list(MixRow(name, unique, trained, trained / sum(trained_tokens), trained / unique))
        for name, unique, trained in zip(names, unique_tokens, trained_tokens, strict=True)
    ]
    columns = ["data source", "tokens", "trained on", "fraction", "epochs"]
    return Table(title="Mix", columns=columns, rows=rows)


class DataMix:
    """All the sequences of a run, in training order.

    Each source's sequences are spread evenly over a phase, so every batch has the set proportions.
    """

    def __init__(self, datasets: Sequence[Dataset], counts: np.ndarray, context: int) -> None:
        """`counts` holds the `(phases, sources)` numbers of sequences."""
        self._datasets, self._context = datasets, context
        all_sources, all_indices = [], []
        for phase_counts, read_before in zip(counts, np.cumsum(counts, 0) - counts, strict=True):
            indices = np.concatenate([np.arange(count) for count in phase_counts])
            sources = np.repeat(np.arange(len(phase_counts)), phase_counts)
            order = np.argsort((indices + 0.5) / phase_counts[sources], kind="stable")
            all_sources.append(sources[order])
            all_indices.append((indices + read_before[sources])[order])
        self._sources, self._indices = np.concatenate(all_sources), np.concatenate(all_indices)

    def __len__(self) -> int:
        return len(self._sources)

    def sequences(self, indices: Sequence[int]) -> Sequences:
        """Return these sequences as `(B, T)` arrays. They depend on nothing but their indices."""
        sequences = [data.sequence(i, self._context) for data, i in map(self._locate, indices)]
        return Sequences(*map(np.stack, zip(*sequences, strict=True)))

    def loss_counts(self, indices: Sequence[int]) -> np.ndarray:
        """Return the denominator of each term of the loss, for a batch of these sequences."""
        counts = [data.loss_counts(i, self._context) for data, i in map(self._locate, indices)]
        return np.sum(counts, 0)

    def _locate(self, index: int) -> tuple[Dataset, int]:
        """Return the dataset that a sequence of the run comes from, and its index there."""
        return self._datasets[self._sources[index]], int(self._indices[index])
