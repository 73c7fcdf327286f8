"""Groups tensors of the same shape, so that one operation can serve them all."""

from collections.abc import Callable, Hashable, Iterable
from typing import Any, TypeVar

T = TypeVar("T")


def grouped(items: Iterable[T], key: Callable[[T], Hashable]) -> list[list[T]]:
    """Return the items in groups that have equal keys, in their original order."""
    groups: dict[Hashable, list[T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return list(groups.values())


def stacking_key(x: Any) -> Hashable:
    """Return a key that is equal only for tensors that can be stacked.

    A tensor with a size that is unknown until the graph runs gets a key of its own.
    """
    shape = tuple(x.shape)
    return (shape, x.dtype) if all(isinstance(size, int) for size in shape) else object()
