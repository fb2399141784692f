"""Cut a corpus into passages, and sample those that rows are generated from."""

from collections.abc import Callable, Iterable, Iterator
from functools import cache, lru_cache
from itertools import islice
from typing import Any, NamedTuple

import orjson
from xxhash import xxh3_64_intdigest

from endonym.data.chunking import CHUNK_FIELD, is_chunk_marker
from endonym.data.corpus import Corpus
from endonym.data.sampling import sample_documents
from endonym.synth.filters.language import LanguageFilter
from endonym.synth.rows import UNKNOWN_LICENSE
from endonym.synth.steps import GenerationStep
from endonym.text.passages import split_passages
from endonym.text.sentences import is_complete_sentence, split_sentences

_MAX_PASSAGE_CHARS = 1200
# How much of the corpus is read to find passages.
_MIN_SAMPLE_BYTES, _SAMPLE_BYTES_PER_ROW = 8_000_000, 6000

Splitter = Callable[[str], Iterator[str]]
"""Yields the passages of a document that suit one kind of row."""


class Passage(NamedTuple):
    """Real text from the corpus, with the id, source and licence of its document."""

    text: str
    document: str
    source: str
    license: str
    english: str = ""
    """Its translation, if the corpus is parallel text."""


# All splitters see a document one after another, so only the first pays for these calls.
_cached_sentences = lru_cache(1)(split_sentences)
_is_prose_sentence = lru_cache(2**12)(is_complete_sentence)


def single_sentences(text: str) -> Iterator[str]:
    """Yield each complete sentence, leaving out headings and menu entries."""
    return filter(_is_prose_sentence, _cached_sentences(text))


@cache  # Kinds with the same minimum get the same function, and so are split only once.
def sentence_runs(min_sentences: int) -> Splitter:
    """Return a splitter for runs of consecutive, complete sentences, none of them repeated."""

    def split(text: str) -> Iterator[str]:
        if len(_cached_sentences(text)) < min_sentences:
            return
        run: list[str] = []
        run_start = run_end = 0
        for sentence in (*_cached_sentences(text), ""):  # The empty string ends the last run.
            start = text.index(sentence, run_end)
            end = start + len(sentence)
            is_prose = bool(sentence) and _is_prose_sentence(sentence)
            if not is_prose or end - run_start > _MAX_PASSAGE_CHARS:
                if len(run) >= min_sentences and len(set(run)) == len(run):
                    yield text[run_start:run_end]
                run = []
            if not run:
                run_start = start
            run_end = end
            if is_prose:
                run.append(sentence)

    return split


def transcript_chunks(text: str) -> Iterator[str]:
    """Yield chunks of four or more lines or sentences, which need not be complete prose."""
    chunks = split_passages(text, 2 * _MAX_PASSAGE_CHARS)
    return (chunk.strip() for chunk in chunks if len(split_sentences(chunk)) >= 4)


def collect_passages(
    corpus: Corpus, step: GenerationStep, splitters: set[Splitter]
) -> dict[Splitter, list[Passage]]:
    """Return the distinct passages that each splitter finds in a sample of the corpus."""
    by_text: dict[Splitter, dict[str, Passage]] = {splitter: {} for splitter in splitters}
    for table in sample_documents(
        corpus, max(_MIN_SAMPLE_BYTES, _SAMPLE_BYTES_PER_ROW * step.count)
    ):
        for document in table.select(["id", "text", "source", "license", "metadata"]).to_pylist():
            license = document["license"] or step.license or UNKNOWN_LICENSE
            for splitter in splitters:
                for text in splitter(document["text"]):
                    english = _parallel_english(document, text)
                    passage = Passage(text, document["id"], document["source"], license, english)
                    by_text[splitter][text] = passage
    return {splitter: list(distinct.values()) for splitter, distinct in by_text.items()}


def _parallel_english(document: dict[str, Any], text: str) -> str:
    """Return the corpus's English translation of the passage `text`, or "" if it has none.

    `english` translates a whole document. It does not fit a part, nor a chunk of a long document.
    """
    if text != document["text"].strip() or not document["metadata"]:
        return ""
    metadata = orjson.loads(document["metadata"])
    if is_chunk_marker(metadata.get(CHUNK_FIELD)):
        return ""
    english = metadata.get("english")
    return english if isinstance(english, str) else ""


def sample_passages(
    candidates: Iterable[Passage], seed: str, count: int, language: LanguageFilter
) -> list[Passage]:
    """Return up to `count` passages that are in the language.

    They are ordered by a seeded hash of their text, so a larger count extends a smaller one.
    """
    shuffled = sorted(
        candidates, key=lambda passage: xxh3_64_intdigest(f"{seed} {passage.text}".encode())
    )
    return list(islice((passage for passage in shuffled if language.accepts(passage.text)), count))
