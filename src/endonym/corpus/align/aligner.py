"""Pair documents and align their sentences, in rounds that each learn from the one before.

Addresses, shared tokens and lengths only propose pairs of documents. A pair is accepted if its
alignment is much more likely than chance.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from endonym.corpus.align.confidence import DocumentPair, choose_pairs, discount_confidence
from endonym.corpus.align.lexicon import FOLDS, as_binary, learn_lexicon, link_word_list
from endonym.corpus.align.model import BEAD, Lexicon, Model, Side, align_documents
from endonym.corpus.align.retrieval import (
    find_band,
    merge_rows,
    most_similar,
    similar_in_shape,
    usable_links,
)
from endonym.corpus.align.revisions import discount_revisions
from endonym.corpus.align.segments import Boundary, Segments
from endonym.corpus.align.tokens import TokenKind, Vocabulary
from endonym.pipeline.progress import progress

_SAMPLE_SEGMENTS = 6000  # the first rounds use only this much of a large corpus
_MIN_ROUNDS, _MAX_ROUNDS, _MIN_GAIN = 2, 12, 1.03
_BY_WORDS, _BY_SHAPE = 4, 16  # candidates for each document
_MIN_LOG_ODDS, _CERTAIN_LOG_ODDS = 2.0, 20.0  # that two documents are translations
# Two reports of one event match in a few sentences, by their names and numbers alone.
_MIN_PAIRED_SHARE, _SAME_TOPIC_EVIDENCE = 0.5, 12.0
# Long unrelated documents match here and there, so each unpaired segment counts against them.
_CHANCE_EVIDENCE, _SHORT_SEGMENTS = 2.0, 10
_SHAPE_CELLS = 4_000_000  # the work that one round may spend on candidates by shape
_MIN_CELLS = 400  # what any alignment costs, however short its documents are
_MIN_TRANSLATED_SHARE = 0.2
_TRAINING_CONFIDENCE, _MAX_TRAINING_PAIRS, _MAX_TRAINING_TOKENS = 0.4, 30_000, 600


class Aligner:
    """Aligns two collections of documents."""

    def __init__(
        self,
        source: Segments,
        target: Segments,
        named: dict[int, list[int]],
        words: Sequence[tuple[str, str]] = (),
    ) -> None:
        """`named` gives the target documents that have a source document's address or name."""
        vocabulary = Vocabulary()
        tokens = vocabulary.encode(
            source.texts, target.texts, [word for word, _ in words], [word for _, word in words]
        )
        self.sides = Side.build(source, tokens[0]), Side.build(target, tokens[1])
        self._named, self._kinds = named, vocabulary.kinds()
        if len(source.starts) == len(target.starts) == 2:
            self._named = {0: [0]}
        self._named_odds, self._unnamed_odds = -1.0, -2.0  # prior log odds of a translation
        self._source_folds = _assign_folds(source)
        self._listed = link_word_list(tokens[2], tokens[3], self._kinds)
        self._document_tokens = [
            merge_rows(side.tokens, side.segments.starts[:-1], side.segments.starts[1:])
            for side in self.sides
        ]
        shares = [(side.totals.counts + 0.1) / (side.tokens.nnz + 1) for side in self.sides]
        odds = np.clip(np.log(shares[0] / shares[1]), -3, 3) * (self._kinds == TokenKind.STEM)
        self.language_odds = self.sides[0].tokens @ odds, self.sides[1].tokens @ -odds
        """For each segment of each side, the log odds that it is in that side's language."""

    def run(self) -> list[DocumentPair]:
        """Return the pairs of documents that are translations, in the order of the source."""
        sizes = np.diff(self.sides[0].segments.starts)
        shuffled = np.random.default_rng(0).permutation(len(sizes))
        before = np.cumsum(sizes[shuffled]) - sizes[shuffled]
        sample = shuffled[before < _SAMPLE_SEGMENTS].tolist()
        with progress("Aligning", _MAX_ROUNDS + 2, 0) as advance:
            lexicon = self._learn_lexicon(np.empty(0, BEAD))
            segments = self.sides[0].segments, self.sides[1].segments
            models = [Model.guess(lexicon, ratio, segments) for ratio in self._likely_ratios()]
            model, pairs = max(
                ((model, self._pair_documents(model, sample, True)) for model in models),
                key=lambda attempt: _total_evidence(attempt[1]),
            )
            for number in range(1, _MAX_ROUNDS + 1):
                advance()
                earlier, share = _total_evidence(pairs), self._update_priors(pairs, sample)
                model = self._refit(model, pairs)
                pairs = self._pair_documents(model, sample, share < 0.5)
                if number >= _MIN_ROUNDS and _total_evidence(pairs) <= _MIN_GAIN * earlier:
                    break
            for _ in range(2 if len(sample) < len(sizes) else 0):
                model = self._refit(model, pairs)
                pairs = self._pair_documents(model, list(range(len(sizes))), False)
                advance()
        pairs = sorted(
            (pair for pair in pairs if pair.log_odds > _MIN_LOG_ODDS), key=lambda pair: pair.source
        )
        discount_confidence(pairs, self.sides[0].segments, self.sides[1].segments)
        discount_revisions(pairs, model, self.sides, self._kinds)
        return pairs

    def _update_priors(self, pairs: list[DocumentPair], documents: list[int]) -> float:
        """Learn how often names mislead. Return the share of documents that have a translation."""
        accepted = [pair for pair in pairs if pair.log_odds > _MIN_LOG_ODDS]
        by_name = sum(pair.target in self._named.get(pair.source, ()) for pair in accepted)
        with_name = sum(number in self._named for number in documents)
        self._named_odds = min(math.log((by_name + 0.5) / (with_name - by_name + 1)), 2.5)
        others, unpaired = len(accepted) - by_name, len(documents) - len(accepted)
        self._unnamed_odds = min(math.log((others + 0.3) / (unpaired + 1)), 0)
        return len(accepted) / len(documents)

    def _likely_ratios(self) -> list[float]:
        """Return guesses at the length ratio: from the sizes of segments, and of documents."""
        source, target = (side.segments for side in self.sides)
        sizes = [np.diff(side.chars[side.starts]) for side in (source, target)]
        named = [sizes[1][others[0]] / sizes[0][number] for number, others in self._named.items()]
        by_document = np.median(named) if named else sizes[1].mean() / sizes[0].mean()
        by_segment = np.diff(target.chars).mean() / np.diff(source.chars).mean()
        guesses = [by_document, by_segment, 1]
        if any((side.boundaries == Boundary.SPACE).mean() > 0.1 for side in (source, target)):
            del guesses[1]  # it compares phrases with sentences
        ratios: list[float] = []
        for ratio in map(float, guesses):
            if 0.15 < ratio < 7 and all(abs(math.log(ratio / known)) > 0.12 for known in ratios):
                ratios.append(ratio)
        return ratios

    def _pair_documents(
        self, model: Model, documents: list[int], use_shape: bool
    ) -> list[DocumentPair]:
        """Align each of the source `documents` with its candidates, and keep the best pairs."""
        source, target = (side.segments for side in self.sides)
        links = usable_links(model.lexicon.translations[0])
        translated = as_binary(self._document_tokens[0][documents] @ links)
        by_words = most_similar(translated, self._document_tokens[1], _BY_WORDS)
        by_shape: list[list[int]] = [[] for _ in documents]
        if use_shape:
            by_shape = similar_in_shape(source, target, documents, model.length_ratio, _BY_SHAPE)
        unnamed_odds = self._unnamed_odds - math.log(len(target.starts) - 1)
        sizes, found, cells_left = (
            (np.diff(source.starts), np.diff(target.starts)),
            [],
            _SHAPE_CELLS,
        )
        for number, similar, alike in zip(documents, by_words, by_shape, strict=True):
            named = self._named.get(number, [])
            for other in dict.fromkeys([*named, *similar, *(alike if cells_left > 0 else [])]):
                band = find_band(self.sides, (number, other), links)
                evidence, beads = align_documents(model, self.sides, (number, other), band)
                cells_left -= (other in alike) * max(int((band[1] - band[0]).sum()), _MIN_CELLS)
                log_odds = evidence + (self._named_odds if other in named else unnamed_odds)
                paired, lengths = beads["confidence"].sum(), (sizes[0][number], sizes[1][other])
                if other not in named and paired < _MIN_PAIRED_SHARE * min(lengths):
                    log_odds -= _SAME_TOPIC_EVIDENCE
                    chance = _CHANCE_EVIDENCE * max(min(lengths) - paired - _SHORT_SEGMENTS, 0)
                    evidence, log_odds = evidence - chance, log_odds - chance
                if max(evidence, log_odds) > 0:
                    found.append(DocumentPair(number, other, log_odds, beads))
                if log_odds > _CERTAIN_LOG_ODDS and paired > max(lengths) / 2:
                    break
        return self._without_coincidences(choose_pairs(found), len(documents))

    def _without_coincidences(self, pairs: list[DocumentPair], count: int) -> list[DocumentPair]:
        """Drop the pairs that rest on one sentence, if few of `count` documents have a translation.

        Among thousands of unrelated sentences, some have a date or a name in common by chance.
        """
        translated = len({pair.target for pair in pairs if pair.log_odds > _MIN_LOG_ODDS})
        if translated >= _MIN_TRANSLATED_SHARE * min(count, len(self.sides[1].segments.starts) - 1):
            return pairs
        return [
            pair
            for pair in pairs
            if len(pair.beads) > 1
            or pair.log_odds <= _MIN_LOG_ODDS
            or pair.target in self._named.get(pair.source, ())
        ]

    def _training_beads(self, pairs: list[DocumentPair]) -> np.ndarray:
        """Return the distinct likely beads whose sides are in the right languages."""
        beads = np.concatenate([np.empty(0, BEAD), *(pair.beads for pair in pairs)])
        beads = beads[
            (beads["confidence"] >= _TRAINING_CONFIDENCE)
            & (self.language_odds[0][beads["start"]] > 0)
            & (self.language_odds[1][beads["other_start"]] > 0)
        ]
        texts = self.sides[0].segments.texts
        distinct = {texts[start]: row for row, start in enumerate(beads["start"].tolist())}
        beads = beads[list(distinct.values())]
        return beads[np.unique(beads["other_start"], return_index=True)[1]]

    def _refit(self, model: Model, pairs: list[DocumentPair]) -> Model:
        beads = self._training_beads([pair for pair in pairs if pair.log_odds > _MIN_LOG_ODDS])
        model = model.refit(self.sides[0].segments, self.sides[1].segments, beads)
        # Doubtful documents help too: their right beads agree on words, and wrong ones do not.
        beads = self._training_beads(pairs)
        step = len(beads) // _MAX_TRAINING_PAIRS + 1
        return replace(model, lexicon=self._learn_lexicon(beads[::step]))

    def _learn_lexicon(self, beads: np.ndarray) -> Lexicon:
        source, target = self.sides
        first = merge_rows(source.tokens, beads["start"], beads["end"])
        second = merge_rows(target.tokens, beads["other_start"], beads["other_end"])
        sizes = np.maximum(np.diff(first.indptr), np.diff(second.indptr))
        rows = np.flatnonzero(sizes <= _MAX_TRAINING_TOKENS)
        folds = self._source_folds[beads["start"]]
        target_folds = np.zeros(len(target.segments.texts), np.int64)
        for fold, (start, end) in zip(
            folds, beads[["other_start", "other_end"]].tolist(), strict=True
        ):
            target_folds[start:end] = fold
        pairs, totals = (first[rows], second[rows]), (source.totals, target.totals)
        translations = learn_lexicon(pairs, folds[rows], self._listed, self._kinds, totals)
        return Lexicon(translations, (self._source_folds, target_folds))


def _assign_folds(segments: Segments) -> np.ndarray:
    """Return each segment's fold. A document is in one fold, unless it is much of the corpus."""
    sizes = np.diff(segments.starts)
    positions = np.arange(sizes.sum()) - np.repeat(segments.starts[:-1], sizes)
    block = np.clip(sizes.sum() // (2 * FOLDS), 8, 256)
    folds: np.ndarray = (np.repeat(np.arange(len(sizes)), sizes) + positions // block) % FOLDS
    return folds


def _total_evidence(pairs: list[DocumentPair]) -> float:
    return float(sum(np.logaddexp(0, pair.log_odds) for pair in pairs))
