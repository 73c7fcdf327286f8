"""Limits the size of a spec in a request. A stored spec is exempt, so that it always restores."""

from collections.abc import Iterator
from typing import Any

from rowwise.settings.faults import Fault
from rowwise_tasks.errors import Invalid
from rowwise_tasks.spec.fields import Path
from rowwise_tasks.spec.parsing import name_of

MAX_ENTRIES = 5000
"""The most entries in any list or map of a spec, such as its tables or its numeric columns."""


def check_size(document: Any) -> None:
    """Raise `Invalid` if any list or map in an unparsed spec is too long."""
    if faults := list(_faults(document, ())):
        raise Invalid(faults)


def _faults(value: Any, path: Path) -> Iterator[Fault]:
    if not isinstance(value, dict | list):
        return
    if len(value) > MAX_ENTRIES:
        yield Fault(
            path, f"{name_of(path)} has {len(value):,} entries. Give at most {MAX_ENTRIES:,}."
        )
        return
    for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
        yield from _faults(inner, (*path, key))
