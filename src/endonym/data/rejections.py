"""Log and count the documents that a step drops."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from types import TracebackType

import orjson
import pyarrow as pa
import pyarrow.parquet as pq

from endonym.data.records import Rejection
from endonym.pipeline.folder import atomic_write
from endonym.pipeline.manifest import DropCounts, Example, pick_examples
from endonym.pipeline.privacy import mask_private

REJECTED_SCHEMA = pa.schema([(name, pa.string()) for name in ("id", "reason", "evidence")])
_BATCH_ROWS = 2**15


class RejectionLog:
    """A writer for one Parquet file of `rejected/`. The file is created only if it is needed."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.tally = DropCounts()
        self._pending: list[Rejection] = []
        self._writer: pq.ParquetWriter | None = None
        self._exit_stack = ExitStack()

    def __enter__(self) -> "RejectionLog":
        return self

    def add(self, rejection: Rejection) -> None:
        """Record one dropped document."""
        self._pending.append(rejection)
        if len(self._pending) == _BATCH_ROWS:
            self._flush()

    def __exit__(
        self, kind: type | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        with self._exit_stack:
            if self._pending and not error:
                self._flush()

    def files(self) -> list[Path]:
        """Return the log's path in a list, or an empty list if nothing was written."""
        return [self.path] if self._writer else []

    def _flush(self) -> None:
        if not self._writer:
            file = self._exit_stack.enter_context(atomic_write(self.path))
            self._writer = self._exit_stack.enter_context(
                pq.ParquetWriter(file, REJECTED_SCHEMA, compression="zstd")
            )
        ids, _, reasons, evidence = zip(*self._pending, strict=True)
        self._writer.write_table(
            pa.table(
                [ids, reasons, [orjson.dumps(facts) for facts in evidence]], schema=REJECTED_SCHEMA
            )
        )
        self.tally = DropCounts.sum([self.tally, count_rejections(self._pending)])
        self._pending = []


def count_rejections(rejections: Sequence[Rejection]) -> DropCounts:
    """Count rejections by source and reason, and pick masked examples of each reason."""
    sources: dict[str, Counter[str]] = defaultdict(Counter)
    by_reason = defaultdict(list)
    for rejection in rejections:
        sources[rejection.source][rejection.reason] += 1
        by_reason[rejection.reason].append(rejection)
    examples = {
        reason: [
            Example(id=group[index].id, evidence=group[index].evidence).masked(reason)
            for index in pick_examples([rejection.id for rejection in group])
        ]
        for reason, group in by_reason.items()
    }
    return DropCounts(
        sources={name: dict(counts) for name, counts in sources.items()}, examples=examples
    )


def describe_rejection(reason: str, example: Example) -> str:
    """Describe a rejection in one line for a message, with private details masked.

    For a read error, the line includes the file, the line number and the problem.
    """
    evidence = example.evidence
    if "problem" not in evidence:
        facts = ", ".join(f"{k}: {v}" for k, v in evidence.items() if k not in ("text", "shared"))
        description = example.id + (f" ({facts})" if facts else "")
    else:
        line = f", line {evidence['line']}" if "line" in evidence else ""
        description = f"{evidence.get('file', example.id)}{line}: {evidence['problem']}"
    return f"{reason}, such as {mask_private(description)}"
