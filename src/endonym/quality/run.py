"""`quality`: from the teacher's sample to the top tier of the corpus."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import orjson
import pyarrow.compute as pc
from scipy.stats import spearmanr

from endonym.client.dry_run import Estimate
from endonym.data.corpus import Corpus, open_corpus, with_unique_ids
from endonym.data.corpus_writer import Drop, Verdicts, Written, finish_corpus, write_shard
from endonym.data.jsonl_io import write_lines
from endonym.data.shards import Shard
from endonym.pipeline.errors import UserError
from endonym.pipeline.folder import written_whole
from endonym.pipeline.job import Job
from endonym.pipeline.manifest import Outcome, Table
from endonym.pipeline.sources import Source
from endonym.quality.classifier import Classifier
from endonym.quality.labels import START, draw, label, prompts
from endonym.quality.steps import Quality

FOLDER = "classifier"
_FEWEST_HELD, _FEWEST = 20, 50


def keep_the_best(step: Quality, job: Job) -> Outcome:
    corpus = with_unique_ids(job, open_corpus(job, job.sources["corpus"]))
    if job.dry:
        estimate, asked = (
            Estimate(),
            prompts(step, job, draw(step, corpus) if step.endpoint else []),
        )
        for prompt in asked:
            estimate.add(prompt, "3 and stop")
        return estimate.outcome(step, len(asked))
    if step.classifier:
        (earlier,) = job.sources["classifier"]
        if not earlier.manifest or not (earlier.path / FOLDER).exists():
            raise UserError(f"{earlier.name} is not a result of quality with a teacher.")
        folder, learned = earlier.path / FOLDER, earlier.manifest.results["classifier"]
    else:
        folder, receipt = job.out / FOLDER, job.scratch / "learned.json"
        if not receipt.exists():
            with written_whole(receipt, durable=True) as file:
                file.write(orjson.dumps(_teach(step, job, corpus, folder)))
        learned = orjson.loads(receipt.read_bytes())
    classifier = Classifier(Source(FOLDER, folder, {}, ""), step.context, job.workers)
    place = job.place("scores")
    tasks = [(shard, place / f"{n}.npy") for n, shard in enumerate(corpus.shards)]
    one_at_a_time = replace(job, workers=1)  # torch uses all cores itself
    files = one_at_a_time.map("Scoring", partial(_score, classifier), tasks)
    scores = np.concatenate([np.load(file) for file in files])
    if not np.isfinite(scores).all():
        raise UserError("The classifier gives scores that are not finite. Lower --learning-rate.")
    cut = float(np.sort(scores)[-max(1, round(step.keep * len(scores)))])
    writing = [
        (s, f, cut, job.out, n) for n, (s, f) in enumerate(zip(corpus.shards, files, strict=True))
    ]

    outcome = finish_corpus(job, corpus, job.map("Writing", _write, writing))
    outcome.summary += (
        f"; the cut is {cut:.2f}; held-out Spearman is {learned['spearman']:.2f} "
        f"on {learned['held_out']:,} documents"
    )
    outcome.warnings += learned["warnings"]
    outcome.results = {"cut": cut, "classifier": learned}
    shares = (0.1, 0.25, 0.5, 0.75, 0.9)
    rows: list[list[Any]] = [[f"{s:.0%}", float(np.quantile(scores, 1 - s))] for s in shares]
    outcome.tables = [Table(title="Tiers", columns=["the best", "score at least"], rows=rows)]
    return outcome


def _teach(step: Quality, job: Job, corpus: Corpus, folder: Path) -> dict[str, Any]:
    if len(documents := draw(step, corpus)) < _FEWEST:
        raise UserError(f"There are {len(documents)} distinct documents, and {_FEWEST} are needed.")
    (encoder,) = job.sources["encoder"]
    classifier = Classifier(encoder, step.context, job.workers, step.seed)  # before any is paid for
    labels = label(step, job, documents)
    texts, scores = ([row[name] for row in labels.rows] for name in ("text", "score"))
    held = max(_FEWEST_HELD, len(texts) // 10)
    if min(np.std(scores[:held]), np.std(scores[held:])) < 0.01:
        raise UserError(
            f"The teacher scores every document about {np.mean(scores):.1f}, so there is nothing "
            "to learn. Use a stronger one, or another --rubric."
        )
    classifier.learn(texts[held:], scores[held:], step)
    guesses = classifier.scores(texts[:held])
    spearman = float(spearmanr(guesses, scores[:held]).statistic)
    if not spearman >= step.min_spearman:
        raise UserError(
            f"On {held:,} held-out documents the encoder's Spearman with the teacher is "
            f"{spearman:.2f}, below {step.min_spearman:g}. Raise --sample or --epochs; the "
            "teacher's scores are saved."
        )
    classifier.save(folder)
    lines = (
        {"id": row["id"], "score": row["score"], "held_out": n < held}
        for n, row in enumerate(labels.rows)
    )
    write_lines(folder / "teacher.jsonl", lines)
    learned = {"spearman": spearman, "held_out": held, "trained_on": len(texts) - held}
    learned["mean_error"] = float(np.abs(guesses - scores[:held]).mean())
    return learned | {"warnings": labels.warnings, "usage": labels.usage}


def _score(classifier: Classifier, shard: Shard, path: Path) -> Path:
    starts = pc.utf8_slice_codeunits(shard.read(["text"])["text"], 0, START)
    np.save(path, classifier.scores(starts.to_pylist()))
    return path


def _write(shard: Shard, scores_file: Path, cut: float, out: Path, number: int) -> Written:
    table, scores = shard.read(), np.load(scores_file).tolist()
    drops = [
        Drop(row, "low_quality", {"score": round(s, 3)}) for row, s in enumerate(scores) if s < cut
    ]
    metadata = [
        orjson.dumps(orjson.loads(own or "{}") | {"quality": round(score, 3)}).decode()
        for own, score in zip(table["metadata"].to_pylist(), scores, strict=True)
    ]
    return write_shard(table, Verdicts(drops, columns={"metadata": metadata}), out, number)
