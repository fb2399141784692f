"""The translation tasks of a suite: choose their pairs, and define them for the other language."""

import random
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import compress
from typing import NamedTuple

from endonym.data.corpus import Corpus, open_corpus
from endonym.data.pairs import ENGLISH, OtherSide, find_pairs
from endonym.data.read_options import ReadOptions
from endonym.data.rejections import describe_rejection
from endonym.evaluate.steps import Suite
from endonym.evaluate.task.spec import SHIPPED_TASKS_DIR
from endonym.pipeline.errors import UserError
from endonym.pipeline.job import Job
from endonym.text.char_folding import has_words
from endonym.text.cloze import ItemFields
from endonym.text.languages import is_same_language, language_name
from endonym.text.sentences import has_final_punctuation

MIN_ITEMS = 20
_MIN_WORDS, _MAX_CHARS = 3, 300  # of the other side


class TranslationItems(NamedTuple):
    """The rows of the translation tasks."""

    rows: list[ItemFields]
    other_language: str
    warnings: list[str]
    licenses: list[str]


def read_test_pairs(step: Suite, job: Job, rng: random.Random) -> TranslationItems:
    """Choose pairs that people translated from `step.parallel`, with whole sentences first."""
    options = ReadOptions(language=step.language, other_language=step.other_language or ENGLISH)
    temporary_job = replace(job, out=job.scratch_dir("parallel"))  # a suite has no `rejected/`
    corpus = open_corpus(temporary_job, job.sources["parallel"], options)
    pairs = list(_read_pairs(corpus, step.language))
    languages = Counter(side.language for _, side in pairs)
    language = step.other_language or max(languages, key=languages.__getitem__, default=ENGLISH)
    unusable = Counter(_why_unusable(text, side, language) for text, side in pairs)
    unusable["rows that are not pairs"] = int(corpus.starts()[-1]) - len(pairs)
    usable = {
        side.text: (text, side) for text, side in pairs if not _why_unusable(text, side, language)
    }

    warnings = []
    if dropped := corpus.unread.dropped:
        reason = next(iter(dropped))
        example = describe_rejection(reason, corpus.unread.examples[reason][0])
        total = sum(dropped.values())
        warnings.append(f"Bad rows of the parallel text were skipped, {total:,} in all: {example}.")
    if left_out := [f"{why} ({count:,})" for why, count in unusable.items() if why and count]:
        warnings.append(f"The translation tasks leave out {', '.join(left_out)}.")
    if len(usable) < MIN_ITEMS:
        message = f"The parallel text has {len(usable)} usable pairs, and {MIN_ITEMS} are needed."
        raise UserError(" ".join([message, *warnings]))
    chosen = _searchable_pairs(list(usable.values()))
    if len(chosen) < MIN_ITEMS:
        chosen = list(usable.values())
        warnings.append(
            "Few pairs have five words on each side, so the translation tasks use shorter ones "
            "too. The training data may have those as part of a longer text."
        )
    shuffled = rng.sample(chosen, len(chosen))
    shuffled.sort(
        key=lambda pair: (pair[1].unit != "sentence", not has_final_punctuation(pair[1].text))
    )
    rows = [
        OtherSide(side.text, language).to_metadata() | {"text": text}
        for text, side in shuffled[: step.replies]
    ]
    return TranslationItems(rows, language, warnings, corpus.licenses)


def _searchable_pairs(pairs: list[tuple[str, OtherSide]]) -> list[tuple[str, OtherSide]]:
    """Keep the pairs whose sides are long enough for `decontaminate` to find inside other text."""
    from endonym.checks.ngram_index import is_searchable

    ours, others = [text for text, _ in pairs], [side.text for _, side in pairs]
    return list(compress(pairs, is_searchable(ours) & is_searchable(others)))


def _read_pairs(corpus: Corpus, language: str) -> Iterator[tuple[str, OtherSide]]:
    """Yield each pair on one line, with its side in `language` as the text."""
    for shard in corpus.shards:
        table = shard.read(["text", "language", "metadata"])
        texts, languages = table["text"].to_pylist(), table["language"].to_pylist()
        for row, side in find_pairs(table).items():
            text, other = " ".join(texts[row].split()), " ".join(side.text.split())
            if languages[row] and is_same_language(side.language, language):
                yield other, side._replace(text=text, language=languages[row])
            else:
                yield text, side._replace(text=other)


def _why_unusable(text: str, side: OtherSide, language: str) -> str:
    """Describe the pairs that are unfit for a test as this one is, or return "" if it is fit."""
    if side.language != language:
        return f"pairs with another language than {language_name(language)}"
    if side.unit == "word":
        return "entries of word lists"
    if side.machine_translated:
        return "machine-translated pairs"
    if not text or not side.text or text == side.text:
        return "untranslated pairs"
    if not has_words(side.text, _MIN_WORDS) or len(side.text) > _MAX_CHARS:
        return "pairs that are too short or too long"
    return ""


def translation_task(other_language: str) -> str:
    """Return the definition of the tasks in TOML: the shipped one, with English replaced."""
    if other_language == ENGLISH:
        return 'like = "translation"\n'
    shipped = (SHIPPED_TASKS_DIR / "translation.toml").read_text("utf-8")
    name = "-".join(re.findall("[a-z]+", language_name(other_language).lower()))
    # Other languages may need more tokens than English, so the lower limit for it is removed.
    shipped = re.sub(r"(?s)(\[also\..*)max_tokens = \d+\n", r"\1", shipped)
    return shipped.replace("to-english", f"to-{name}").replace("'eng'", f"'{other_language}'")
