"""`write`: draws real passages, and has each kind of writer make a row of each."""

from collections.abc import Callable, Iterator
from functools import cache, cached_property, lru_cache
from itertools import cycle, islice
from random import Random
from typing import Any, NamedTuple

import orjson
from xxhash import xxh3_64_intdigest

from endonym.client.scheduler import Errand
from endonym.data.chunking import PIECE, is_piece_mark
from endonym.data.corpus import Corpus, open_corpus
from endonym.data.corpus_writer import unread_warnings
from endonym.data.sampling import sample, sampled_texts
from endonym.pipeline.errors import UserError
from endonym.pipeline.job import Job
from endonym.pipeline.manifest import Outcome
from endonym.synth.filters.language import Tongue
from endonym.synth.filters.rows import Gates
from endonym.synth.generate.instruction_templates import Wordings
from endonym.synth.rows import UNKNOWN, Fields, Item
from endonym.synth.runner import teach
from endonym.synth.steps import Writing
from endonym.synth.teacher import Teacher
from endonym.text.cloze import Puzzles
from endonym.text.passages import passages
from endonym.text.sentences import is_running, sentences

_LONGEST = 1200  # characters
_LEAST_BYTES, _BYTES_A_ROW = 8_000_000, 6000  # of the corpus, to draw from
_LEXICON_BYTES = 2_000_000

Cut = Callable[[str], Iterator[str]]


class Passage(NamedTuple):
    text: str
    document: str
    source: str
    license: str
    english: str = ""
    """Its translation, if the corpus is parallel text."""


class Desk:
    """What a writer has at hand."""

    def __init__(self, teacher: Teacher, texts: list[str]) -> None:
        self.teacher, self.wordings, self._texts = teacher, Wordings(teacher), texts

    @cached_property
    def puzzles(self) -> Puzzles:
        return Puzzles(self._texts, Random(0))


class Writer(NamedTuple):
    cut: Cut
    """Gives the passages of a document that suit it."""
    write: Callable[[Desk, Passage, Random], Errand[Fields]]
    needs: str = "running prose"
    repeats: bool = False
    """Whether a passage only sets the scene, and so may serve again."""


# Every kind cuts a document in turn, and only the first pays for these.
_sentences, _is_running = lru_cache(1)(sentences), lru_cache(2**12)(is_running)


def one_sentence(text: str) -> Iterator[str]:
    return filter(_is_running, _sentences(text))


@cache
def prose_of(fewest: int) -> Cut:
    """Runs of so many whole sentences or more, with no heading or menu among them."""

    def cut(text: str) -> Iterator[str]:
        start = end = 0
        run: list[str] = []
        for sentence in (*_sentences(text), "") if len(_sentences(text)) >= fewest else ():
            at, is_whole = text.index(sentence, end), bool(sentence) and _is_running(sentence)
            if not is_whole or at + len(sentence) - start > _LONGEST:
                yield from [text[start:end]] if len(set(run)) == len(run) >= fewest else []
                run = []
            start, end = start if run else at, at + len(sentence)
            run += [sentence] if is_whole else []

    return cut


def transcript(text: str) -> Iterator[str]:
    return (part.strip() for part in passages(text, 2 * _LONGEST) if len(sentences(part)) >= 4)


def write(step: Writing, job: Job, writers: dict[str, Writer]) -> Outcome:
    corpus = open_corpus(job, job.sources["corpus"])
    texts = sampled_texts(corpus, _LEXICON_BYTES)
    some_texts = texts[:: 1 + sum(map(len, texts)) // 500_000]
    tongue = Tongue(step.language, job, some_texts, step.language_name)

    found = _passages(corpus, step, {writer.cut for writer in writers.values()})
    drawn = {}
    for kind, writer in writers.items():
        some = _draw(list(found[writer.cut].values()), f"{step.seed} {kind}", step.count, tongue)
        drawn[kind] = list(islice(cycle(some), step.count)) if writer.repeats else some
    if not any(drawn.values()):
        needs = " or ".join(dict.fromkeys(writer.needs for writer in writers.values()))
        raise UserError(f"The text has no {needs} in {tongue.name}.")

    def items(teacher: Teacher, gates: Gates) -> Iterator[Item]:
        desk = Desk(teacher, texts)
        for kind, some in drawn.items():
            for number, passage in enumerate(some, 1):
                about = {"id": f"{kind}:{number}", "kind": kind, "document": passage.document}
                about |= {"source": passage.source, "license": passage.license}
                turn = number if writers[kind].repeats else ""
                chance = Random(f"{step.seed} {kind} {turn} {passage.text}")
                yield Item(about, writers[kind].write(desk, passage, chance))

    outcome = teach(step, job, tongue, items, sum(map(len, drawn.values())))
    outcome.warnings += unread_warnings([corpus]) + [
        f"{kind} needs {writers[kind].needs}, and the text has enough for {len(some):,} rows."
        for kind, some in drawn.items()
        if len(some) < step.count
    ]
    return outcome


def _passages(corpus: Corpus, step: Writing, cuts: set[Cut]) -> dict[Cut, dict[str, Passage]]:
    """The distinct ones that each way of cutting gives."""
    found: dict[Cut, dict[str, Passage]] = {cut: {} for cut in cuts}
    for table in sample(corpus, max(_LEAST_BYTES, _BYTES_A_ROW * step.count)):
        for row in table.select(["id", "text", "source", "license", "metadata"]).to_pylist():
            about = row["id"], row["source"], row["license"] or step.license or UNKNOWN
            for cut, text in ((way, part) for way in cuts for part in way(row["text"])):
                whole = text == row["text"].strip() and row["metadata"]
                metadata = orjson.loads(row["metadata"]) if whole else {}
                english = None if _is_cut(metadata) else metadata.get("english")
                found[cut][text] = Passage(
                    text, *about, english if isinstance(english, str) else ""
                )
    return found


def _is_cut(metadata: dict[str, Any]) -> bool:
    """Whether a text is a piece of a document. Its `english` then translates the whole."""
    return is_piece_mark(metadata.get(PIECE))


def _draw(found: list[Passage], seed: str, count: int, tongue: Tongue) -> list[Passage]:
    """By a lottery on each text, so that a larger count keeps the rows of a smaller one."""
    order = sorted(found, key=lambda one: xxh3_64_intdigest(f"{seed} {one.text}".encode()))
    return list(islice((one for one in order if tongue.holds(one.text)), count))
