"""Checks that the text which a run watches is independent of the text that it trains on."""

from itertools import compress

import numpy as np
import pyarrow as pa

from endonym.checks.training_overlap import SeenTexts
from endonym.data.corpus import Corpus
from endonym.data.shards import Shard
from endonym.pipeline.workers import threads
from endonym.train.data.tokenized_corpus import by_shard

Panels = dict[str, list[str]]


def independent_panels(
    given: Panels,
    held_out: Panels,
    training: list[tuple[Corpus, np.ndarray]],
    heads: list[str],
    workers: int,
) -> tuple[Panels, list[str]]:
    """Return the panels to watch, and a warning for each `given` one that is trained on.

    A `held_out` document with a copy in the training text is not watched, since it would hide
    memorising. `training` has each corpus with the numbers of its held-out rows, and `heads`
    has the trained start of each row of which only the end is held out.
    """
    if not training or not (given or held_out):
        return given | held_out, []
    seen = SeenTexts(given | held_out)

    def search(part: tuple[Shard, np.ndarray]) -> None:
        texts, is_trained = part[0].read(["text"])["text"], part[1]
        seen.search(texts if is_trained.all() else texts.filter(is_trained))

    with threads(workers) as pool:
        for corpus, left_out in training:
            is_trained = ~np.isin(np.arange(corpus.starts()[-1]), left_out)
            list(pool.map(search, by_shard(corpus, is_trained)))
    if heads:
        seen.search(pa.chunked_array([heads], pa.large_string()))
    found, counts = seen.found(), seen.counts()
    unseen = {name: list(compress(texts, ~found[name])) for name, texts in held_out.items()}
    warnings = [
        f"{counts[name]:,} of the {len(texts):,} validation texts from {name} are also in the "
        "training text, so its bits per byte are too good. Run decontaminate against it."
        for name, texts in given.items()
        if counts[name]
    ]
    return given | {name: texts for name, texts in unseen.items() if texts}, warnings
