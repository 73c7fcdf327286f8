"""The limit on how deeply a request's JSON may nest."""

from typing import Any

from rowwise.settings.faults import Fault
from rowwise_tasks.errors import Invalid

MAX_NESTING = 32


def require_shallow(value: Any, depth: int = 0) -> None:
    """`depth` is how many lists and objects lie around the value."""
    level = [value]
    for _ in range(MAX_NESTING - depth):
        inner = (x.values() if isinstance(x, dict) else x for x in level if _nests(x))
        if not (level := [value for values in inner for value in values if _nests(value)]):
            return
    raise too_deep()


def too_deep() -> Invalid:
    return Invalid([Fault((), f"The body nests more than {MAX_NESTING} levels deep.")])


def _nests(value: Any) -> bool:
    return isinstance(value, dict | list)
