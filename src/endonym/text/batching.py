"""Group small items into batches of about equal size."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

Item = TypeVar("Item")


def batch_by_size(
    items: Iterable[Item], size_of: Callable[[Item], int], target_size: int
) -> Iterator[list[Item]]:
    """Yield the items in order, ending each batch once its size reaches `target_size`."""
    batch, size = [], 0
    for item in items:
        batch.append(item)
        size += size_of(item)
        if size >= target_size:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
