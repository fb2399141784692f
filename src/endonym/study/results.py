"""Read a study's scores, and give them 95% confidence intervals over seeds and test items."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.special import stdtrit

from endonym.data.scores import Metric, read_evaluation
from endonym.evaluate.statistics import ItemStatistics, item_statistics, paired_difference
from endonym.pipeline.errors import UserError
from endonym.pipeline.job import Job
from endonym.pipeline.sources import Source
from endonym.study.base import Study

BASE = "the base"
"""The name under which the untrained base model is listed beside the variants."""


class ScoreDifference(NamedTuple):
    """The difference between two variants' means. A margin is half of a 95% interval."""

    value: float
    seed_margin: float
    """The uncertainty from the variation between seeds."""
    item_margin: float
    """The uncertainty from the limited number of test items."""

    @property
    def margin(self) -> float:
        """The uncertainty from both sources, taken as independent."""
        return math.hypot(self.seed_margin, self.item_margin)

    def __str__(self) -> str:
        return f"{self.value:+.3f} ± {self.margin:.3f}"


class _TaskScore(NamedTuple):
    """One model's score on the main metric of one task."""

    task: str
    metric_name: str
    metric: Metric
    counts: ItemStatistics


@dataclass
class StudyMetric:
    """Every run's score on one task, or its mean score on several."""

    label: str
    scores: dict[str, list[list[_TaskScore]]]
    """Indexed by variant, then seed, then task."""

    def values(self, variant: str) -> np.ndarray:
        """Return a variant's score for each seed, `(seeds,)`."""
        runs = self.scores[variant]
        return np.array([np.mean([score.metric.value for score in run]) for run in runs])

    def mean(self, variant: str) -> float:
        """Return a variant's mean score over seeds."""
        return float(self.values(variant).mean())

    def seed_margin(self, variant: str, paired: bool = False) -> float:
        """Return half of the 95% interval of a variant's mean, from the variation between seeds.

        Use `paired` to compare it with another variant. The base is not trained, so has no margin.
        """
        if variant == BASE:
            return 0
        unpaired_margin, paired_margin = self._single_run_margins
        margin = paired_margin if paired else unpaired_margin
        return margin / math.sqrt(len(self.scores[variant]))

    def difference(self, variant: str, other: str) -> ScoreDifference:
        """Return the mean of `variant` minus that of `other`, with its margins."""
        task_margins = []
        for runs, other_runs in zip(self._by_task(variant), self._by_task(other), strict=True):
            # The paired jackknife over test items, on the counts of all seeds together.
            interval = paired_difference(
                runs[0].metric.scale, _sum_counts(runs), _sum_counts(other_runs)
            )
            task_margins.append(((interval.high or 0) - (interval.low or 0)) / 2 if interval else 0)
        paired = BASE not in (variant, other)
        return ScoreDifference(
            self.mean(variant) - self.mean(other),
            seed_margin=math.hypot(
                self.seed_margin(variant, paired), self.seed_margin(other, paired)
            ),
            item_margin=math.hypot(*task_margins) / len(task_margins),
        )

    @cached_property
    def _single_run_margins(self) -> tuple[float, float]:
        """The unpaired and the paired margin of one run, with variance pooled over all variants.

        All variants use the same seeds, so an effect that a seed has on all of them cancels in a
        difference. The paired margin leaves that effect out.
        """
        table = np.array([self.values(variant) for variant in self.scores if variant != BASE])
        num_variants, num_seeds = table.shape
        residuals = table - table.mean(1, keepdims=True)
        paired_residuals = residuals - residuals.mean(0)
        return (
            _t_margin(residuals, num_variants * (num_seeds - 1)),
            _t_margin(paired_residuals, (num_variants - 1) * (num_seeds - 1)),
        )

    def _by_task(self, variant: str) -> list[tuple[_TaskScore, ...]]:
        return list(zip(*self.scores[variant], strict=True))


class StudyResults:
    """The finished runs of a study, and their scores."""

    def __init__(self, study: Study, job: Job) -> None:
        if not job.sources["runs"]:
            raise UserError(
                "A study cannot be run as a single step. Put it in a recipe, and run the recipe."
            )
        self.variants, self.num_seeds = study.variant_names(), study.seeds
        # `Study.expand` lists each run's model and its evaluation, and then the base's evaluation.
        sources = iter(job.sources["runs"])
        self.models: dict[str, list[Source]] = {variant: [] for variant in self.variants}
        evaluations: dict[str, list[Source]] = {variant: [] for variant in self.variants}
        for variant in self.variants:
            for _ in range(study.seeds):
                self.models[variant].append(next(sources))
                evaluations[variant].append(next(sources))
        if base_evaluation := list(sources):
            evaluations = {BASE: base_evaluation} | evaluations
        self.row_names = list(evaluations)
        """The rows of the summary table: the base, if it was scored, and then the variants."""
        self._scores = {name: list(map(_read_scores, runs)) for name, runs in evaluations.items()}

        # An evaluation lists the test texts, then the English texts, then the benchmarks.
        english_start = len(study.test)
        benchmark_start = english_start + len(study.english)
        self.language = self._metric("bits per byte", range(english_start))
        self.english = None
        if study.english:
            self.english = self._metric("English", range(english_start, benchmark_start))
        self.other_metrics = []
        """Each test text on its own, if there are several, and each benchmark."""
        for index, score in enumerate(self._scores[self.variants[0]][0]):
            if index >= benchmark_start:
                label = f"{score.task}: {score.metric.label(score.metric_name)}"
                self.other_metrics.append(self._metric(label, [index]))
            elif index < english_start and len(study.test) > 1:
                self.other_metrics.append(self._metric(score.task, [index]))

    def train_result(self, variant: str, name: str) -> Any:
        """Return an entry of `results` in the manifest of the variant's first run."""
        manifest = self.models[variant][0].manifest
        assert manifest
        return manifest.results[name]

    def _metric(self, label: str, task_indices: Sequence[int]) -> StudyMetric:
        scores = {
            name: [[run[index] for index in task_indices] for run in runs]
            for name, runs in self._scores.items()
        }
        return StudyMetric(label, scores)


def _read_scores(source: Source) -> list[_TaskScore]:
    """Read an evaluation's score for each task. A task's first metric is its main one."""
    evaluation, items = read_evaluation(source.path)
    return [
        _TaskScore(task, name, metric, item_statistics(items[task], name))
        for task, scores in evaluation.tasks.items()
        for name, metric in list(scores.metrics.items())[:1]
    ]


def _sum_counts(runs: Sequence[_TaskScore]) -> ItemStatistics:
    """Sum each test item's counts over seeds."""
    return {item: np.sum([run.counts[item] for run in runs], 0) for item in runs[0].counts}


def _t_margin(residuals: np.ndarray, degrees_of_freedom: int) -> float:
    """Return half of Student's 95% interval for one observation, or 0 if it cannot be estimated."""
    if not degrees_of_freedom:
        return 0
    deviation = math.sqrt((residuals**2).sum() / degrees_of_freedom)
    return stdtrit(degrees_of_freedom, 0.975) * deviation
