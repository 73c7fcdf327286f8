"""How large a request's spec may be. A stored spec is not held to this, so it always restores."""

from collections.abc import Iterator
from typing import Any

from rowwise.settings.faults import Fault
from rowwise_tasks.errors import Invalid
from rowwise_tasks.spec.fields import Path

MAX_ENTRIES = 5000
"""Of tables, of id columns, of numeric columns, and of any other list or map."""


def require_modest(document: Any) -> None:
    if faults := list(_faults(document, ())):
        raise Invalid(faults)


def _faults(value: Any, path: Path) -> Iterator[Fault]:
    if not isinstance(value, dict | list):
        return
    if len(value) > MAX_ENTRIES:
        yield Fault(path, f"It has {len(value):,} entries. Give at most {MAX_ENTRIES:,}.")
        return
    for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
        yield from _faults(inner, (*path, key))
