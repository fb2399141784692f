"""The teacher's scores of a sample, from the probabilities that it gives each digit."""

import re
from contextlib import closing
from importlib.resources import files
from typing import Any, NamedTuple

import numpy as np
import pyarrow.compute as pc

from endonym.client.openai_client import Server
from endonym.client.prompt_templates import Template
from endonym.client.scheduler import Account, Errand
from endonym.data.conversations import Prompt, Reply
from endonym.data.corpus import Corpus, files_of
from endonym.data.file_io import required_text
from endonym.data.grouping import string_keys
from endonym.pipeline.cache import Cache
from endonym.pipeline.errors import UserError
from endonym.pipeline.job import Job
from endonym.pipeline.progress import progress
from endonym.quality.steps import Quality
from endonym.text.languages import language_name

START = 2000
"""Characters of a document that the teacher and the encoder are given."""
_FEWEST_SCORED = 25  # of which 20 are held out
_DIGITS = {str(digit): digit for digit in range(6)}
_WRITTEN = re.compile(r"[\s*]*(?:[^\d:\n]{1,30}:[\s*]*)?([0-5])(?![.,]?\d)")


class Labels(NamedTuple):
    rows: list[dict[str, Any]]
    """The `id`, `text` and `score` of each document that got one."""
    warnings: list[str]
    usage: dict[str, Any]


def draw(step: Quality, corpus: Corpus) -> list[dict[str, str]]:
    """In random order, and no two that begin alike, so that none is on both sides of a split."""
    mixer = np.random.default_rng(step.seed).integers(2**63, dtype=np.uint64) * np.uint64(
        2
    ) + np.uint64(1)
    drawn: dict[int, dict[str, str]] = {}
    for shard in corpus.shards:
        table = shard.read(["id", "text"])
        table = table.set_column(1, "text", pc.utf8_slice_codeunits(table["text"], 0, START))
        lots, firsts = np.unique(string_keys(table["text"]).view(np.uint64) * mixer, True)
        rows = table.take(firsts[: step.sample]).to_pylist()
        drawn = dict(
            sorted((dict(zip(lots.tolist(), rows, strict=False)) | drawn).items())[: step.sample]
        )
    return list(drawn.values())


def prompts(step: Quality, job: Job, documents: list[dict[str, str]]) -> list[Prompt]:
    own = [required_text(piece) for source in job.sources["rubric"] for piece in files_of(source)]
    rubric = own[0] if own else (files(__package__) / "rubric.jinja").read_text("utf-8")
    name = step.language_name or language_name(step.language)
    system = Template("rubric", rubric).render(language=name)
    turns = (
        [{"role": "system", "content": system}, {"role": "user", "content": document["text"]}]
        for document in documents
    )
    if not documents:
        return []
    typical = step.typical_prompt(step.servers()[0][0])
    return [typical._replace(messages=messages) for messages in turns]


def label(step: Quality, job: Job, documents: list[dict[str, str]]) -> Labels:
    server = Server(*step.servers()[0])

    def ask(prompt: Prompt) -> Errand[Reply]:
        return (yield server, prompt)

    with closing(Cache(job.cache)) as cache, progress("Asking", len(documents)) as advance:
        account, asked = Account(step, cache), prompts(step, job, documents)
        trial = list(account.results(map(ask, asked[:20]), len(asked), advance))
        _check_scored(trial)  # before the rest is paid for
        replies = [*trial, *account.results(map(ask, asked[20:]), len(asked) - len(trial), advance)]
    _check_scored(replies)
    refused = sum(reply.refused for reply in replies)
    scored = zip(documents, map(score_of, replies), strict=True)
    rows = [document | {"score": score} for document, score in scored if score is not None]
    if len(rows) < _FEWEST_SCORED:
        raise UserError(
            f"The teacher scored only {len(rows)} of {len(documents):,} documents, and its server "
            f"refused {refused:,}. Raise --sample, or use another teacher."
        )
    missing = len(documents) - len(rows) - refused
    has_chances = any(reply.chances for reply in replies)
    warnings = {
        f"The server refused {refused:,} documents, so they are not in the sample.": refused,
        f"The teacher gave no score for {missing:,} documents.": missing,
        "The server gives no log-probabilities, so scores are whole digits.": not has_chances,
    }
    return Labels(rows, [*filter(warnings.get, warnings), *account.warnings()], account.usage())


def score_of(reply: Reply) -> float | None:
    """The expected digit where the reply gives one, among the digits that the server lists."""
    if not (written := _WRITTEN.match(reply.text)):
        return None
    for place in reply.chances or ():
        digits = [(_DIGITS[token.strip()], p) for token, p in place if token.strip() in _DIGITS]
        if digits and max(place, key=lambda pair: pair[1])[0].strip() in _DIGITS:
            return sum(digit * p for digit, p in digits) / sum(p for _, p in digits)
    return float(written[1])


def _check_scored(replies: list[Reply]) -> None:
    replies = [reply for reply in replies if not reply.refused]
    if 2 * len(unscored := [r for r in replies if score_of(r) is None]) > len(replies):
        raise UserError(
            f"The teacher began {len(unscored):,} of {len(replies):,} replies with no digit from 0 "
            f"to 5, as in {unscored[0].text[:60]!r}. Use one that answers without thinking."
        )
