"""Counts the files and records of an input that cannot be read, to warn before a run."""

from collections import Counter, defaultdict

from endonym.data.records import NOTHING_LOST, Piece, Rejection
from endonym.data.rejections import describe
from endonym.pipeline.manifest import Example


class Unreadable:
    """Rejections, grouped by their reason, with the first of each as an example."""

    def __init__(self) -> None:
        self._records: Counter[str] = Counter()
        self._files: dict[str, set[str]] = defaultdict(set)
        self._examples: dict[str, str] = {}

    def add(self, piece: Piece, rejection: Rejection) -> None:
        """Count one rejection of a record of `piece`, or of the whole file."""
        reason = rejection.reason
        self._records[reason] += 1
        self._files[reason].add(piece.name)
        if reason not in self._examples:
            example = Example(id=rejection.id, evidence=rejection.evidence)
            self._examples[reason] = describe(reason, example)

    def first_cause(self) -> str:
        """Describe the first rejection, for an input that gave no document at all."""
        return next(iter(self._examples.values()), "it is empty")

    def warnings(self, name: str, files: int) -> list[str]:
        """Return a warning for each reason that loses text from the input `name`."""
        found = []
        for reason, records in self._records.most_common():
            if reason not in NOTHING_LOST:
                where = f"{len(self._files[reason]):,} of {files:,} files"
                what = (
                    where
                    if records == len(self._files[reason])
                    else f"{records:,} records in {where}"
                )
                found.append(f"{name}: text is lost from {what}. Cause: {self._examples[reason]}.")
        return found
