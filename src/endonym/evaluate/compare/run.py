"""`compare`: each model against the first, item by item."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import orjson

from endonym.data.scores import (
    FAILURES,
    Change,
    Contrast,
    Metric,
    TaskScores,
    notes_on,
    read_evaluation,
)
from endonym.evaluate.compare.ranking import standings
from endonym.evaluate.statistics import Counts, counts_of, difference, interval
from endonym.pipeline.errors import UserError
from endonym.pipeline.job import Job
from endonym.pipeline.manifest import Outcome
from endonym.pipeline.sources import Source, distinct_names

_TOLD_ELSEWHERE = "format", "context", "grading"


@dataclass
class _Result:
    """One model on one task, in one evaluation or in several with other seeds."""

    name: str
    scores: TaskScores
    rows: list[dict[str, Any]]
    seeds: set[int]

    def counts(self, metric: str) -> Counts:
        found: Counts = {}
        for run in {row["run"] for row in self.rows}:
            for item, some in counts_of((r for r in self.rows if r["run"] == run), metric).items():
                found[item] = found.get(item, 0) + some
        return found

    def settings(self) -> dict[str, Any]:
        return {key: value for key, value in self.scores.conditions.items() if key != "seeds"}


@dataclass
class _Column:
    name: str
    folder: str
    model: tuple[str | None, str | None]
    results: dict[str, _Result] = field(default_factory=dict)
    """By the digest of the task's items."""

    def takes(self, other: "_Column") -> bool:
        """Whether both are one model, on other tasks or with only other seeds."""
        twice = [(self.results[k], more) for k, more in other.results.items() if k in self.results]
        same_model = self.model == other.model and self.model[0] is not None
        fresh = len(twice) < len(other.results) or any(not a.seeds & b.seeds for a, b in twice)
        return same_model and fresh and all(a.settings() == b.settings() for a, b in twice)

    def add(self, other: "_Column") -> None:
        for key, more in other.results.items():
            own = self.results.setdefault(key, more)
            own.rows += [
                row for row in more.rows if row.get("sample", min(more.seeds)) not in own.seeds
            ]
            if own is not more and not own.seeds & more.seeds:
                for name in ("replies", "failed", *FAILURES):
                    if name in own.scores.counts:
                        own.scores.counts[name] += more.scores.counts.get(name, 0)
            own.seeds |= more.seeds


def compare(job: Job) -> Outcome:
    columns = _columns(job.sources["evaluations"])
    if len(columns) < 2:
        raise UserError("These are evaluations of one model. Name those of two or more.")
    contrasts = list(_contrasts(columns))
    if not contrasts and (regraded := list(_regraded(columns))):
        raise UserError(" ".join(regraded))
    if not contrasts:
        raise UserError(
            f"No other model was scored on the same items as {columns[0].name}, and in the same "
            "way. Give each eval the same --task, --limit, --max-bytes and --scoring."
        )
    results = {"contrasts": [contrast.model_dump(mode="json") for contrast in contrasts]}
    (job.out / "comparison.json").write_bytes(orjson.dumps(results, option=orjson.OPT_INDENT_2))
    summary, tables, regressions = standings([column.name for column in columns], contrasts)
    notes = [f"On {contrast.task}: {note}" for contrast in contrasts for note in contrast.notes]
    warnings = [*regressions, *notes, *_regraded(columns), *_unlike(columns)]
    return Outcome(summary=summary, tables=tables, warnings=warnings, results=results)


def _columns(sources: list[Source]) -> list[_Column]:
    columns: list[_Column] = []
    for run, (source, folder) in enumerate(zip(sources, distinct_names(sources), strict=True)):
        found = _read(source, folder, run)
        if same := next((column for column in columns if column.takes(found)), None):
            same.add(found)
        else:
            columns.append(found)
    names = [column.name for column in columns]
    for column in (column for column in columns if names.count(column.name) > 1):
        column.name = f"{column.name} ({column.folder})"
    return columns


def _read(source: Source, folder: str, run: int) -> _Column:
    if not source.manifest or source.manifest.kind != "eval":
        raise UserError(
            f"{source.name} is not a folder that eval wrote. Run eval on each model first."
        )
    evaluation, items = read_evaluation(source.path)
    rows = {name: [row | {"run": run} for row in some] for name, some in items.items()}
    column = _Column(evaluation.model, folder, (evaluation.model_digest, evaluation.dtype))
    for name, scores in evaluation.tasks.items():
        if scores.kind == "bits":  # the same texts may have other ids
            rows[name] = [row | {"id": str(at)} for at, row in enumerate(rows[name])]
            scores.conditions.setdefault("context", evaluation.context)
        seeds = set(scores.conditions.get("seeds", [0]))
        column.results[scores.items_digest] = _Result(name, scores, rows[name], seeds)
    return column


def _contrasts(columns: list[_Column]) -> Iterator[Contrast]:
    for key, first in columns[0].results.items():
        others = [(c.name, c.results[key]) for c in columns[1:] if key in c.results]
        paired = {
            metric: some
            for metric in first.scores.metrics
            if (some := [(name, one) for name, one in others if _can_pair(first, one, metric)])
        }
        for at, (metric, results) in enumerate(paired.items()):
            before = first.counts(metric)
            changes = [Change(model=columns[0].name, score=_score(first, metric, before))]
            for name, result in results:
                score = _score(result, metric, after := result.counts(metric))
                changes.append(Change.of(name, score, difference(score.scale, after, before)))
                if _context_explains(first, result, changes[-1].verdict):
                    changes[-1].verdict = "contexts differ"
            models = [(name, one.scores) for name, one in [(columns[0].name, first), *results]]
            yield Contrast(
                task=first.name,
                language=first.scores.language,
                items_digest=key,
                metric=metric,
                headline=at == 0,
                changes=changes,
                notes=[] if at else notes_on(models),
            )


def _can_pair(one: _Result, other: _Result, metric: str) -> bool:
    has_it = metric in other.scores.metrics
    return has_it and one.scores.grading(metric) == other.scores.grading(metric)


def _context_explains(first: _Result, other: _Result, verdict: str) -> bool:
    """Whether the winner in bits per byte saw more of a document than the loser was shown."""
    if first.scores.kind != "bits" or verdict not in ("better", "worse"):
        return False
    winner, loser = (other, first) if verdict == "better" else (first, other)
    longer, shorter = (one.scores.conditions["context"] for one in (winner, loser))
    is_longer = longer and shorter and longer > shorter
    return bool(is_longer and any(row["tokens"] > shorter for row in loser.rows))


def _regraded(columns: list[_Column]) -> Iterator[str]:
    """Name the scores that are left out because the rules of grading changed between them."""
    for column in columns[1:]:
        tasks = [
            first.name
            for key, first in columns[0].results.items()
            if (other := column.results.get(key))
            and any(
                not _can_pair(other, first, m)
                for m in other.scores.metrics.keys() & first.scores.metrics.keys()
            )
        ]
        if tasks:
            yield (
                f"The replies of {columns[0].name} and {column.name} to {', '.join(tasks)} were "
                "graded by different rules, so they are not compared. Run eval again on the "
                "model that an earlier release scored."
            )


def _score(result: _Result, metric: str, counts: Counts) -> Metric:
    own = result.scores.metrics[metric]
    return own.model_copy(update=dict(interval(own.scale, counts)))


def _unlike(columns: list[_Column]) -> Iterator[str]:
    """Each model has its own format by design. Any other difference could explain a gap."""
    first = columns[0]
    for column in columns[1:]:
        for ours, theirs in ((first, column), (column, first)):
            if missing := [r.name for key, r in ours.results.items() if key not in theirs.results]:
                yield f"{theirs.name} was not scored on the same items of {', '.join(missing)}."
        for key in (key for key in first.results if key in column.results):
            one, other = first.results[key].settings(), column.results[key].settings()
            differing = (name for name in one if other.get(name, one[name]) != one[name])
            for name in (name for name in differing if name not in _TOLD_ELSEWHERE):
                yield (
                    f"On {first.results[key].name}, {name} was {one[name]} for {first.name} "
                    f"and {other[name]} for {column.name}."
                )
