"""`feedback`: turn the votes that `serve` stored into a ranking and rows to train and test on."""

from collections import Counter
from pathlib import Path
from typing import Any

from endonym.checks.removal.record import COPY, load_removals
from endonym.checks.removal.votes import removed_votes
from endonym.data.corpus import GENERATED_ROWS_FILE
from endonym.data.feedback_store import (
    ANONYMOUS_PREFIX,
    FeedbackStore,
    Rater,
    Vote,
    store_path,
)
from endonym.data.file_io import read_required_text
from endonym.data.jsonl_io import write_json_lines
from endonym.data.preferences import comparison_ids, prompt_key
from endonym.data.records import FileSplit
from endonym.forecast.context import PlanContext
from endonym.forecast.result import Forecast
from endonym.forecast.text_stats import TextStats
from endonym.pipeline.digests import digest
from endonym.pipeline.empty import mark_empty
from endonym.pipeline.errors import EmptyResultError, UserError, suggest
from endonym.pipeline.job import Job
from endonym.pipeline.manifest import KEPT, DropCounts, StepResult, Table
from endonym.pipeline.paths import absolute_path
from endonym.pipeline.privacy import mask_for_sharing
from endonym.pipeline.sources import Source, check_exists, printable
from endonym.pipeline.step import Role
from endonym.synth.feedback.anonymize import NAME_MASK, Anonymizer
from endonym.synth.feedback.ranking import ranking_result
from endonym.synth.feedback.steps import Feedback
from endonym.synth.feedback.vote_rows import SOURCE, Row, VoteRows, build_rows, mask_vote

TEST_CONVERSATIONS_FILE = "conversations.jsonl"
"""The held-out corrections, which lie in test/ beside the held-out preference pairs."""


def votes_source(location: str, limit: int | None) -> Source:
    """Resolve the folder of `serve`. Its hash covers the masked votes, and not the file's bytes.

    So a link or a review does not make the step run again, and a vote that arrives during the step
    does not fail it. That vote changes the hash, so the next run is not skipped.
    """
    check_exists(location, Role.DATA)
    path = absolute_path(location)
    votes, raters = _read_store(path, limit)
    anonymizer = _anonymizer(raters)
    content = digest([mask_vote(vote, anonymizer) for vote in votes])
    return Source(printable(path.name), store_path(path), {}, content)


def _read_store(location: Path, limit: int | None) -> tuple[list[Vote], list[Rater]]:
    with FeedbackStore(location, create=False) as store, store.transaction(write=False):
        return store.votes()[:limit], store.raters()


def _anonymizer(raters: list[Rater]) -> Anonymizer:
    return Anonymizer(r.name for r in raters if not r.name.startswith(ANONYMOUS_PREFIX))


def _parts(rows: VoteRows) -> dict[str, list[Row]]:
    """Return the rows of each part of the result."""
    return {
        "preferences": rows.training.pairs,
        "conversations": rows.training.conversations,
        "test": rows.test.pairs,
    }


def write_feedback(step: Feedback, job: Job) -> StepResult:
    """Write preferences/, conversations/ and test/, and rank the models on all the votes."""
    (source,) = job.sources["votes"]
    votes, raters = _read_store(source.path, step.limit)
    excluded = _excluded_raters(job.sources["exclude_raters"], raters)
    counted = [vote for vote in votes if vote.comparison.rater not in excluded]
    if not counted:
        raise EmptyResultError(
            f"{step.votes} has no votes{' from other raters' if votes else ' yet'}. Raters cast "
            "them on the Compare page of `endonym serve`."
        )
    removed = removed_votes(load_removals(job.sources["removals"]), counted)
    left_out = dict.fromkeys(comparison_ids(job.sources["earlier"]), "already_used")
    rows = build_rows(step, counted, _anonymizer(raters), left_out | dict.fromkeys(removed, COPY))
    outcomes = {vote.comparison.id: "excluded_rater" for vote in votes} | rows.outcomes
    _write_files(job.out, rows, outcomes)

    result = ranking_result(counted, mask_for_sharing)
    sizes = {part: len(part_rows) for part, part_rows in _parts(rows).items()}
    counts: list[list[Any]] = [
        ["preference pairs", sizes["preferences"], sizes["test"]],
        ["conversations", sizes["conversations"], len(rows.test.conversations)],
    ]
    result.tables.append(Table(title="Rows", columns=["kind", "training", "test"], rows=counts))
    result.summary += (
        f"; {sizes['preferences']:,} preference pairs and {sizes['conversations']:,} conversations "
        f"to train on, and {sizes['test']:,} pairs for testing"
    )
    result.results |= sizes | {"test_conversations": len(rows.test.conversations)}
    result.documents = DropCounts(sources={SOURCE: dict(Counter(outcomes.values()))})
    result.licenses = [step.license] if step.license else []
    if removed:
        result.warnings.append(
            f"{len(removed):,} of the votes hold removed text, so they gave no rows. To delete "
            "that text from the folder of votes too, run `endonym erase`."
        )
    if rows.masked:
        result.warnings.append(
            f"In {rows.masked:,} of the votes, a rater's name or a contact detail was replaced by "
            f"{NAME_MASK}, [email] or [phone]. No reply with {NAME_MASK} is taught as a good one."
        )
    return result


def _write_files(out: Path, rows: VoteRows, outcomes: dict[str, str]) -> None:
    for part, part_rows in _parts(rows).items():
        (out / part).mkdir(exist_ok=True)
        write_json_lines(out / part / GENERATED_ROWS_FILE, part_rows)
        if not part_rows:
            mark_empty(out / part)
    write_json_lines(out / "test" / TEST_CONVERSATIONS_FILE, rows.test.conversations)
    rejections = ({"id": id, "reason": reason} for id, reason in outcomes.items() if reason != KEPT)
    write_json_lines(out / "rejected.jsonl", rejections)


def _excluded_raters(lists: list[Source], raters: list[Rater]) -> set[int]:
    """Return the ids of the raters that a file names. An unknown name is a mistake."""
    excluded = set()
    for source in lists:
        if not source.path.is_file():
            raise UserError(f"{source.path} is not a file. List one rater's name on each line.")
        lines = read_required_text(FileSplit(source.path, source.name)).splitlines()
        for number, name in enumerate(map(str.strip, lines), 1):
            found = {rater.id for rater in raters if prompt_key(rater.name) == prompt_key(name)}
            if name and not found:
                hint = suggest(name, (rater.name for rater in raters))
                raise UserError(f"{source.path}, line {number}: no rater has this name. {hint}")
            excluded |= found if name else set()
    return excluded


def forecast_feedback(step: Feedback, context: PlanContext) -> Forecast:
    """Forecast the size of each part from the votes so far."""
    forecast = context.default_forecast()
    if step.votes in context.recipe.missing_inputs:
        return forecast
    votes, _ = _read_store(absolute_path(step.votes), step.limit)
    for part, rows in _parts(build_rows(step, votes, Anonymizer(()), {})).items():
        fields = ("prompt", "chosen", "rejected", "messages")
        texts = [turn["content"] for row in rows for name in fields for turn in row.get(name, ())]
        forecast.part_outputs[part] = TextStats(
            len("".join(texts).encode()), len(rows), texts[:200]
        )
        forecast.empty_parts += () if rows else (part,)
    forecast.output = forecast.part_outputs["preferences"]
    return forecast
