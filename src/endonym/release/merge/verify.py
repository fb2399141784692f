"""How much of an adapter's gain a merged model keeps."""

import gc
from typing import Any

import numpy as np

from endonym.data.corpus import open_corpus
from endonym.data.sampling import sampled_texts
from endonym.model.inference.score import Scores
from endonym.model.inference.session import opened
from endonym.pipeline.job import Job
from endonym.pipeline.manifest import Table
from endonym.pipeline.progress import unseen
from endonym.pipeline.sources import Source
from endonym.text.english import built_in_english

CHECKED_BYTES = 30_000


class Gain:
    """Runs the base, the adapter on it and the merged model, one after another."""

    def __init__(self, base: Source, live: Source, job: Job) -> None:
        self._job, self._texts = job, built_in_english()
        self._has_text = bool(job.sources["validation"])
        self.what = "gain" if self._has_text else "effect on built-in English"
        if self._has_text:
            self._texts = sampled_texts(
                open_corpus(job, job.sources["validation"], whole=True), CHECKED_BYTES
            )
        self._scores = {
            "base": self._score(base),
            "with the adapter": self._score(live),
        }

    def kept(self) -> float:
        """On text that the adapter does not help, it is the share of each text's change."""
        self._scores["merged"] = self._score(Source("the merged model", self._job.out, {}, ""))
        base, live, merged = (scores.logprobs for scores in self._scores.values())
        weights = np.ones(len(base)) if self._has_text and (live - base).sum() > 0 else live - base
        whole = weights @ (live - base)
        return float(weights @ (merged - base) / whole) if whole else 1.0

    def table(self) -> Table:
        rows: list[list[Any]] = [[name, one.bits_per_byte()] for name, one in self._scores.items()]
        return Table(title="The check", columns=["model", "bits per byte"], rows=rows)

    def _score(self, source: Source) -> Scores:
        gc.collect()  # the model before
        with opened(source, self._job.workers, self._job.scratch, "float32") as session:
            scorer = session.scorer._replace(cache=None, context=min(session.scorer.context, 512))
            return scorer.texts(self._texts, unseen)
