"""What endonym trained a teacher on, which decides how to ask it and what to measure it on."""

from contextlib import suppress

from endonym.checks.training_overlap import TrainingOverlap
from endonym.data.corpus import open_corpus
from endonym.pipeline.ancestry import InputUnavailable, TrainingRun, ancestry
from endonym.pipeline.job import Job
from endonym.pipeline.manifest import Input


def was_trained_on_pairs(job: Job) -> bool:
    """Return whether `train` taught the job's teacher the wording of a translation request."""
    return bool(_pair_inputs(job))


def without_trained_pairs(job: Job, pairs: dict[str, str]) -> dict[str, str]:
    """Leave out the pairs that the teacher was trained on, since it would score too well on them.

    An earlier run may have split the same data differently, so the pairs are matched by content.
    """
    inputs = _pair_inputs(job)
    if not inputs or not pairs:
        return pairs
    overlap = TrainingOverlap({"pairs": list(pairs)})
    given = {source.digest: source for source in job.sources["pairs"]}
    for run, record in inputs:
        with suppress(InputUnavailable):
            source = given.get(record.digest) or run.find_input(record)
            for shard in open_corpus(job, [source], strict=True).shards:
                overlap.search(shard.read(["text"])["text"])
    is_seen = overlap.seen_masks()["pairs"]
    return {text: pairs[text] for text, seen in zip(pairs, is_seen, strict=True) if not seen}


def _pair_inputs(job: Job) -> list[tuple[TrainingRun, Input]]:
    runs = ancestry(*job.sources["teacher"]).runs
    return [(run, r) for run in runs for r in run.trained_inputs() if r.field == "pairs"]
