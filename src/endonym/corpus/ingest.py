"""`ingest`: files in, a corpus out."""

from pathlib import PurePosixPath

import pyarrow as pa
import pyarrow.compute as pc

from endonym.corpus.steps import Ingest
from endonym.data.corpus import Corpus, files_of, open_corpus, with_unique_ids
from endonym.data.corpus_writer import Verdicts, sift
from endonym.data.file_io import required_text
from endonym.pipeline.errors import UserError
from endonym.pipeline.job import Job
from endonym.pipeline.manifest import Outcome, Table
from endonym.text.cer import character_errors


def ingest(step: Ingest, job: Job) -> Outcome:
    """Read with the step's own settings, and store what was read."""
    sources, english = job.sources["corpus"], job.sources["english"]
    corpus = open_corpus(
        job, sources, step, as_files=True, english=english, max_bytes=step.max_bytes
    )
    outcome, _ = sift(job, with_unique_ids(job, corpus), "Writing", _keep_all)
    if step.known_text:
        rates = _character_error(job, corpus, step.encoding)
        rows = [[name, size, f"{rate:.2%}"] for name, (size, rate) in rates.items()]
        columns = ["known text", "characters", "character error"]
        outcome.tables = [Table(title="Against known text", columns=columns, rows=rows)]
        outcome.results = {"character_error": {name: rate for name, (_, rate) in rates.items()}}
    return outcome


def _keep_all(table: pa.Table) -> Verdicts:
    return Verdicts()


def _character_error(
    job: Job, corpus: Corpus, encoding: str | None
) -> dict[str, tuple[int, float]]:
    """`page1.txt`, or `page1.gt.txt` as Tesseract's tools name it, is the text of `page1.*`."""
    rates = {}
    for piece in (piece for source in job.sources["known_text"] for piece in files_of(source)):
        stem = PurePosixPath(piece.name).stem.removesuffix(".gt")
        pattern = rf"(^|/)\Q{stem}\E\.(?i:pdf|png|jpe?g|tiff?|webp|bmp)(/\d+)?$"
        tables = (shard.read(["id", "text"]) for shard in corpus.shards)
        found = [t.filter(pc.match_substring_regex(t["id"], pattern))["text"] for t in tables]
        if not (text := "".join(part for texts in found for part in texts.to_pylist())):
            raise UserError(f"{piece.path} is the known text of no scan or PDF that was read.")
        errors, size = character_errors(text, required_text(piece, encoding))
        rates[piece.name] = size, errors / max(size, 1)
    return rates
