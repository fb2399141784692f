"""Before and after: the scores of several models on the very same text."""

from typing import NamedTuple

from endonym.pipeline.lineage import Entry
from endonym.pipeline.manifest import Table
from endonym.text.languages import language_name


class Score(NamedTuple):
    """One model's bits per byte."""

    model: str
    bits: float
    margin: float | None


class Comparison(NamedTuple):
    """Every score on one text. The first is the one to beat."""

    text: str
    scores: list[Score]

    def change(self, score: Score) -> str:
        """How `score` differs from the first."""
        return f"{score.bits / self.scores[0].bits - 1:+.1%}"


def comparisons(entries: list[Entry]) -> list[Comparison]:
    """From evaluations, with the models that were not trained here first; then from training."""
    trained = [entry.name for entry in entries if entry.manifest.kind == "train"]
    evaluations = [entry.manifest.results for entry in entries if entry.manifest.kind == "eval"]
    evaluations.sort(key=lambda e: trained.index(e["model"]) if e["model"] in trained else -1)
    found: dict[str, Comparison] = {}
    for results in evaluations:
        for name, task in results["tasks"].items():
            label = f"{language_name(task['language'])} ({name})" if task["language"] else name
            score = Score(results["model"], task["bits_per_byte"], task["margin"])
            found.setdefault(task["text_digest"], Comparison(label, [])).scores.append(score)
    watched = [
        Comparison(
            name, [Score("at the start", curve[0][1], None), Score(e.name, curve[-1][1], None)]
        )
        for e in entries
        for name, curve in e.manifest.results.get("validation", {}).items()
    ]
    return [*found.values(), *watched]


def before_and_after(found: list[Comparison]) -> list[Table]:
    """A row for each model that has one to beat."""
    rows: list[list[str | int | float | None]] = [
        [pair.text, score.model, pair.scores[0].bits, score.bits, pair.change(score)]
        for pair in found
        for score in pair.scores[1:]
    ]
    columns = ["text", "model", "before", "after", "change"]
    title = "Held-out bits per byte (lower is better)"
    return [Table(title=title, columns=columns, rows=rows)] if rows else []
