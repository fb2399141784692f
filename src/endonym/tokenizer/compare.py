"""`tokenizer compare`: measure each tokenizer's fertility (tokens per word), and its floor.

The floor is the number of pre-tokens per word. No token spans two pre-tokens, so no vocabulary,
however large, can bring fertility below it.
"""

import json
from typing import Any

from tokenizers import Tokenizer

from endonym.data.corpus import open_corpus
from endonym.data.corpus_writer import unread_warnings
from endonym.data.sampling import sampled_texts
from endonym.pipeline.errors import UserError
from endonym.pipeline.hub import hub_file
from endonym.pipeline.job import Job
from endonym.pipeline.manifest import StepResult, Table
from endonym.pipeline.progress import progress
from endonym.pipeline.sources import Source, distinct_names
from endonym.text.tokens import encode_texts, plain_text_tokenizer, text_batches
from endonym.tokenizer.steps import CompareTokenizers

_TABLE_HEADINGS = {
    "tokenizer": "tokenizer",
    "text": "text",
    "entries": "vocabulary size",
    "fertility": "tokens per word",
    "floor": "floor",
    "bytes_per_token": "bytes per token",
}


def compare_tokenizers(step: CompareTokenizers, job: Job) -> StepResult:
    """Measure every tokenizer on every text."""
    sources = job.sources["tokenizer"]
    tokenizers = dict(zip(distinct_names(sources), map(_load_raw_tokenizer, sources), strict=True))
    corpora = [open_corpus(job, [source]) for source in job.sources["corpus"]]
    corpus_names = distinct_names(job.sources["corpus"])
    results = []
    with progress("Counting tokens", len(corpora) * len(tokenizers)) as advance:
        for corpus_name, corpus in zip(corpus_names, corpora, strict=True):
            texts = sampled_texts(corpus, step.max_bytes)
            for name, tokenizer in tokenizers.items():
                figures = _measure_fertility(tokenizer, texts)
                results.append({"tokenizer": name, "text": corpus_name, **figures})
                advance()
    (job.out / "fertility.json").write_text(json.dumps(results, indent=1))
    rows = [[result[key] for key in _TABLE_HEADINGS] for result in results]
    return StepResult(
        summary="tokens per word, and the floor that no larger vocabulary can go below",
        warnings=unread_warnings(corpora),
        tables=[Table(title="Fertility", columns=list(_TABLE_HEADINGS.values()), rows=rows)],
        results={"fertility": results},
    )


def _load_raw_tokenizer(source: Source) -> Tokenizer:
    if source.on_hub:
        path = hub_file(source.name, "tokenizer.json", source.digest)
    else:
        path = source.path if source.path.is_file() else source.path / "tokenizer.json"
    try:
        return plain_text_tokenizer(path.read_text(encoding="utf-8"))
    except Exception as error:  # the `tokenizers` library raises a plain Exception
        raise UserError(
            f"{source.name} holds no readable tokenizer.json ({error}). "
            "Pass that file, or the folder of a model or tokenizer that has one."
        ) from None


def _measure_fertility(tokenizer: Tokenizer, texts: list[str]) -> dict[str, Any]:
    """Count tokens and pre-tokens per word. Words are split at white space, as in papers."""
    words = sum(len(text.split()) for text in texts)
    tokens = len(encode_texts(tokenizer, texts).values)
    pre_tokens = sum(
        _count_pre_tokens(tokenizer, text) for batch in text_batches(texts) for _, text in batch
    )
    return {
        "entries": tokenizer.get_vocab_size(),
        "words": words,
        "tokens": tokens,
        "fertility": tokens / words,
        "floor": pre_tokens / words,
        "bytes_per_token": sum(len(text.encode()) for text in texts) / max(tokens, 1),
    }


def _count_pre_tokens(tokenizer: Tokenizer, text: str) -> int:
    """Count the pieces that the pre-tokenizer splits the text into, before BPE merges."""
    text = tokenizer.normalizer.normalize_str(text) if tokenizer.normalizer else text
    return len(tokenizer.pre_tokenizer.pre_tokenize_str(text)) if tokenizer.pre_tokenizer else 1
