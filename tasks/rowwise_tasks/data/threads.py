"""Spreads the preparation of data over the cores. Arrow and NumPy release the GIL as they work."""

from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from rowwise_tasks.machine import usable_cores

T = TypeVar("T")
R = TypeVar("R")

_MOST_THREADS = 8
"""Each thread holds a column's vocabulary, so more would cost more memory than they save time."""


def each(function: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """Apply a function to the items in parallel. Of several errors, the first item's is raised."""
    with ThreadPoolExecutor(min(usable_cores(), _MOST_THREADS), "prepare") as threads:
        return list(threads.map(function, items))


def ahead(items: Iterator[T]) -> Generator[T, None, None]:
    """Yield the items, none of which may be None, while a thread already makes the next one."""
    with ThreadPoolExecutor(1, "ahead") as thread:
        coming = thread.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = thread.submit(next, items, None)
            yield item
