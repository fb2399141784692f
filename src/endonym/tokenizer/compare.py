"""`tokenizer compare`: fertility, and the floor that a tokenizer's word splitting puts under it."""

import json
from typing import Any

from tokenizers import Tokenizer

from endonym.data.corpus import open_corpus
from endonym.data.corpus_writer import unread_warnings
from endonym.data.sampling import sampled_texts
from endonym.pipeline.errors import UserError
from endonym.pipeline.hub import hub_file
from endonym.pipeline.job import Job
from endonym.pipeline.manifest import Outcome, Table
from endonym.pipeline.progress import progress
from endonym.pipeline.sources import Source, distinct_names
from endonym.text.tokens import batches, encode, for_plain_text
from endonym.tokenizer.steps import CompareTokenizers

COLUMNS = {
    "tokenizer": "tokenizer",
    "text": "text",
    "entries": "entries",
    "fertility": "tokens a word",
    "floor": "floor",
    "bytes_per_token": "bytes a token",
}


def compare_tokenizers(step: CompareTokenizers, job: Job) -> Outcome:
    """Measure every tokenizer on every text."""
    sources = job.sources["tokenizer"]
    tokenizers = dict(zip(distinct_names(sources), map(_load, sources), strict=True))
    corpora = [open_corpus(job, [source]) for source in job.sources["corpus"]]
    results = []
    with progress("Counting tokens", len(corpora) * len(tokenizers)) as advance:
        for name, corpus in zip(distinct_names(job.sources["corpus"]), corpora, strict=True):
            texts = sampled_texts(corpus, step.max_bytes)
            for label, tokenizer in tokenizers.items():
                results.append({"tokenizer": label, "text": name, **_measure(tokenizer, texts)})
                advance()
    (job.out / "fertility.json").write_text(json.dumps(results, indent=1))
    rows = [[result[key] for key in COLUMNS] for result in results]
    return Outcome(
        summary="tokens a word, and the floor that no larger vocabulary could beat",
        warnings=unread_warnings(corpora),
        tables=[Table(title="Fertility", columns=list(COLUMNS.values()), rows=rows)],
        results={"fertility": results},
    )


def _load(source: Source) -> Tokenizer:
    if source.on_hub:
        path = hub_file(source.name, "tokenizer.json", source.digest)
    else:
        path = source.path if source.path.is_file() else source.path / "tokenizer.json"
    try:
        return for_plain_text(path.read_text(encoding="utf-8"))
    except Exception as error:  # `tokenizers` raises nothing narrower
        raise UserError(f"{source.name} holds no readable tokenizer.json: {error}") from None


def _measure(tokenizer: Tokenizer, texts: list[str]) -> dict[str, Any]:
    """A word is what stands between white space, as in published figures."""
    words = sum(len(text.split()) for text in texts)
    tokens = len(encode(tokenizer, texts).values)
    pieces = sum(_pre_tokens(tokenizer, text) for batch in batches(texts) for _, text in batch)
    return {
        "entries": tokenizer.get_vocab_size(),
        "words": words,
        "tokens": tokens,
        "fertility": tokens / words,
        "floor": pieces / words,
        "bytes_per_token": sum(len(text.encode()) for text in texts) / max(tokens, 1),
    }


def _pre_tokens(tokenizer: Tokenizer, text: str) -> int:
    """How many pieces the text is cut into before merging. No token spans two of them."""
    text = tokenizer.normalizer.normalize_str(text) if tokenizer.normalizer else text
    return len(tokenizer.pre_tokenizer.pre_tokenize_str(text)) if tokenizer.pre_tokenizer else 1
