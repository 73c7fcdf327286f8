"""Finds the installed model families. Ours and third parties' alike are entry points."""

from functools import cache
from importlib.metadata import EntryPoint, entry_points

from rowwise.families.base import ModelFamily
from rowwise.settings.checks import suggest

GROUP = "rowwise.models"


class NoFamily(ValueError):
    """A model family is not installed, is installed twice, or cannot be loaded."""


@cache
def _installed() -> list[EntryPoint]:
    return list(entry_points(group=GROUP))


def family_names() -> list[str]:
    """Return the names of the installed families, sorted, without importing any."""
    return sorted({entry.name for entry in _installed()})


def family_named(name: str) -> type[ModelFamily]:
    """Import and return the family with this name, or raise `NoFamily`.

    No other family is imported, so a broken package affects only its own.
    """
    entries = {entry.value: entry for entry in _installed() if entry.name == name}
    if not entries:
        raise NoFamily(
            f"Unknown type {name!r}. {suggest(name, family_names())} To use any other family, "
            "install its package here."
        )
    if len(entries) > 1:
        raise NoFamily(f"{' and '.join(entries)} are both named {name!r}. Uninstall one.")
    ((target, entry),) = entries.items()
    try:
        family = entry.load()
    except Exception as error:
        raise NoFamily(f"The family {name!r} cannot be loaded from {target}: {error!r}") from error
    if not (isinstance(family, type) and issubclass(family, ModelFamily)):
        raise NoFamily(f"The family {name!r}, {target}, is not a subclass of rowwise.ModelFamily.")
    return family
