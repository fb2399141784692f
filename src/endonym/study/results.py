"""A study's scores, and how far chance could have moved them: in the seeds, and in the items."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.special import stdtrit

from endonym.data.scores import Metric, read_evaluation
from endonym.evaluate.statistics import Counts, counts_of, difference
from endonym.pipeline.errors import UserError
from endonym.pipeline.job import Job
from endonym.pipeline.sources import Source
from endonym.study.base import Study

BASE = "the base"


class Gap(NamedTuple):
    """A difference between two arms, and half of its 95% interval from each cause."""

    value: float
    seeds: float
    items: float

    @property
    def margin(self) -> float:
        return math.hypot(self.seeds, self.items)

    def __str__(self) -> str:
        return f"{self.value:+.3f} ± {self.margin:.3f}"


class _Scored(NamedTuple):
    """One model on one task's headline."""

    task: str
    name: str
    metric: Metric
    counts: Counts


@dataclass
class Measure:
    """One task, or the mean of several."""

    label: str
    scored: dict[str, list[list[_Scored]]]
    """By arm, seed and task."""

    def values(self, arm: str) -> np.ndarray:
        return np.array([np.mean([one.metric.value for one in run]) for run in self.scored[arm]])

    def mean(self, arm: str) -> float:
        return float(self.values(arm).mean())

    @cached_property
    def _spreads(self) -> tuple[float, float]:
        """Half of one run's 95% interval, from all arms together: alone, and beside its match.

        Arms share their seeds, so what a seed does to all of them cancels in a gap.
        """
        table = np.array([self.values(arm) for arm in self.scored if arm != BASE])
        (arms, seeds), alone = table.shape, table - table.mean(1, keepdims=True)

        def spread(rest: np.ndarray, freedom: int) -> float:
            return freedom and stdtrit(freedom, 0.975) * math.sqrt((rest**2).sum() / freedom)

        matched = spread(alone - alone.mean(0), (arms - 1) * (seeds - 1))
        return spread(alone, arms * (seeds - 1)), matched

    def margin(self, arm: str, matched: bool = False) -> float:
        """The base was not trained, so no seed moves it."""
        return 0 if arm == BASE else self._spreads[matched] / math.sqrt(len(self.scored[arm]))

    def gap(self, arm: str, other: str) -> Gap:
        margins = []
        for ours, theirs in zip(self._by_task(arm), self._by_task(other), strict=True):
            found = difference(ours[0].metric.scale, _pooled(ours), _pooled(theirs))
            margins.append(((found.high or 0) - (found.low or 0)) / 2 if found else 0)
        seeds = math.hypot(*(self.margin(one, BASE not in (arm, other)) for one in (arm, other)))
        return Gap(self.mean(arm) - self.mean(other), seeds, math.hypot(*margins) / len(margins))

    def _by_task(self, arm: str) -> list[tuple[_Scored, ...]]:
        return list(zip(*self.scored[arm], strict=True))


class Results:
    def __init__(self, study: Study, job: Job) -> None:
        if not job.sources["runs"]:
            raise UserError("A study is a table of a recipe, and is run with that.")
        self.arms, self.seeds, runs = study.arm_names(), study.seeds, iter(job.sources["runs"])
        self.models: dict[str, list[Source]] = {arm: [] for arm in self.arms}
        self.evaluations: dict[str, list[Source]] = {arm: [] for arm in self.arms}
        for arm in (arm for arm in self.arms for _ in range(study.seeds)):
            self.models[arm].append(next(runs))
            self.evaluations[arm].append(next(runs))
        if base := list(runs):
            self.evaluations = {BASE: base} | self.evaluations
        self.rows = list(self.evaluations)
        """The arms, after the base if there is one."""

        self._scored = {arm: list(map(_read, some)) for arm, some in self.evaluations.items()}
        tasks, own = self._scored[self.arms[0]][0], len(study.test)
        both = own + len(study.english)
        self.language = self._measure("bits per byte", range(own))
        self.english = self._measure("English", range(own, both)) if study.english else None
        self.others = [
            self._measure(
                one.task if at < own else f"{one.task}: {one.metric.label(one.name)}", [at]
            )
            for at, one in enumerate(tasks)
            if at >= both or at < own > 1
        ]

    def fact(self, arm: str, name: str) -> Any:
        """From the manifest of the arm's first run."""
        manifest = self.models[arm][0].manifest
        assert manifest
        return manifest.results[name]

    def _measure(self, label: str, places: Sequence[int]) -> Measure:
        scored = self._scored.items()
        return Measure(
            label, {a: [[run[at] for at in places] for run in some] for a, some in scored}
        )


def _read(source: Source) -> list[_Scored]:
    evaluation, items = read_evaluation(source.path)
    return [
        _Scored(task, name, metric, counts_of(items[task], name))
        for task, scores in evaluation.tasks.items()
        for name, metric in list(scores.metrics.items())[:1]
    ]


def _pooled(runs: Sequence[_Scored]) -> Counts:
    return {item: np.sum([run.counts[item] for run in runs], 0) for item in runs[0].counts}
