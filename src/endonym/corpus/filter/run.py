"""`clean` and `filter`. Filtering is cleaning, and then judging the cleaned text."""

import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
from fontTools.unicodedata import script_name

from endonym.checks.langid import identifier_file, load_identifier
from endonym.checks.language import LanguageCheck
from endonym.checks.profile import Profile
from endonym.checks.quality_rules import Failure, ProseCheck
from endonym.corpus.filter.profile import caveats, describe, profile_for
from endonym.corpus.language_steps import Cleaning, Filter
from endonym.data.corpus import open_corpus, with_unique_ids
from endonym.data.corpus_writer import Drop, Verdicts, sift
from endonym.data.documents import EXCERPT
from endonym.data.read_options import Reading
from endonym.pipeline.job import Job
from endonym.pipeline.manifest import Outcome
from endonym.text.batching import by_size
from endonym.text.bylines import bylines
from endonym.text.cleaning import clean
from endonym.text.languages import language_name
from endonym.text.whitespace import tidy

_BATCH = 2**18  # characters


def clean_and_filter(step: Cleaning, job: Job) -> Outcome:
    """Settle the profile once, and give every shard the same one."""
    corpus = open_corpus(job, job.sources["corpus"], Reading(language=step.language))
    corpus = with_unique_ids(job, corpus)
    profile = profile_for(step, step.language, job, corpus) if step.language else None
    judge = _Judge(step, profile, identifier_file(job))
    remedies = {"script": "If the language is written in that script too, pass --script."}
    outcome, _ = sift(job, corpus, f"{step.kind.title()}ing", judge, True, remedies)
    if profile:
        outcome.warnings[:0] = caveats(profile)
        outcome.tables = [describe(profile)]
    return outcome


@dataclass
class _Judge:
    step: Cleaning
    profile: Profile | None
    identifier: Path | None

    def __call__(self, table: pa.Table) -> Verdicts:
        step, profile = self.step, self.profile
        language = profile and LanguageCheck(profile, load_identifier(self.identifier))
        rules = None
        if profile and isinstance(step, Filter):
            rules = ProseCheck(profile, step.min_words, step.min_chars)

        drops: list[Drop] = []
        cuts: list[Drop] = []
        cleaned: list[str] = []
        for batch in _batches(table):
            first = len(cleaned)
            texts = [self._clean(row, *document, cuts) for row, document in enumerate(batch, first)]
            failed: dict[int, Failure] = {
                at: ("empty", {}) for at, text in enumerate(texts) if not text.strip()
            }
            for at, parting in enumerate(language.part(texts) if language else []):
                if parting.foreign and rules:
                    failed[at] = _other(parting.foreign)
                elif parting.cut and not parting.foreign:
                    texts[at] = tidy(parting.text)
                    for label, passage in parting.cut:
                        reason, evidence = _other(label)
                        cuts.append(Drop(first + at, reason, {**evidence, "text": passage}))
            failed = (rules.failures(texts) if rules else {}) | failed
            for at, (reason, evidence) in sorted(failed.items()):
                quoted = {"text": texts[at][:EXCERPT]} if texts[at] else {}
                drops.append(Drop(first + at, reason, evidence | quoted))
            cleaned += texts
        named = {"language": [step.language] * len(table)} if rules else {}
        return Verdicts(drops, cuts, {"text": cleaned, **named})

    def _clean(self, row: int, text: str, language: str | None, cuts: list[Drop]) -> str:
        text = clean(text)
        if self.step.nfc:
            text = unicodedata.normalize("NFC", text)
        if "\n" not in text:
            return text
        lines = text.split("\n")
        if not (found := bylines(lines, self.step.language or language, self.step.byline)):
            return text
        cuts += [Drop(row, "byline", {"text": lines[at]}) for at in found]
        return tidy("\n".join(line for at, line in enumerate(lines) if at not in found))


def _batches(table: pa.Table) -> Iterator[list[tuple[str, str | None]]]:
    """Texts with their languages, a few at a time, so that the kernels' arrays stay small."""
    parts = table.select(["text", "language"]).to_batches(256)
    columns = ([column.to_pylist() for column in part.columns] for part in parts)
    documents = (document for both in columns for document in zip(*both, strict=True))
    return by_size(documents, lambda document: len(document[0]), _BATCH)


def _other(label: str) -> Failure:
    """The reason and the evidence for a label, which is a script's code or a language's."""
    if len(label) == 4 and script_name(label, ""):
        return "script", {"found": label}
    return "language", {"found": language_name(label)}
