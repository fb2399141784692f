"""Gathers small things into batches of about one size."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

Item = TypeVar("Item")


def by_size(
    items: Iterable[Item], size_of: Callable[[Item], int], full: int
) -> Iterator[list[Item]]:
    """The items in order. A batch ends with the one that brings it to `full`."""
    batch, size = [], 0
    for item in items:
        batch.append(item)
        if (size := size + size_of(item)) >= full:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
