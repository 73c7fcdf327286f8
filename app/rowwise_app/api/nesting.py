"""The limit on how deeply a request's JSON may nest."""

from typing import Any

from rowwise.settings.faults import Fault
from rowwise_tasks.errors import Invalid

MAX_NESTING = 32


def require_shallow(value: Any, depth: int = 0) -> None:
    """Refuse a JSON value that nests too deeply, given `depth` lists and objects around it."""
    level = [value]
    for _ in range(MAX_NESTING - depth):
        inner = (x.values() if isinstance(x, dict) else x for x in level if _nests(x))
        if not (level := [value for values in inner for value in values if _nests(value)]):
            return
    raise too_deep()


def too_deep() -> Invalid:
    """Return the error for a body that nests too deeply."""
    return Invalid([Fault((), f"The body nests more than {MAX_NESTING} levels deep. Flatten it.")])


def _nests(value: Any) -> bool:
    return isinstance(value, dict | list)
