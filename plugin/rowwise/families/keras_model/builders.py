"""Finds builders: the functions that return a `keras.Model` for a job's inputs.

A spec only names one. Its code comes from an installed package or from the operator's own folder.
"""

import os
import runpy
from collections.abc import Callable
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from typing import Any

from rowwise.settings.checks import suggest

GROUP = "rowwise.builders"
FOLDER_VARIABLE = "ROWWISE_BUILDERS"


def find(name: str) -> EntryPoint | Path:
    """Return where a builder is, without importing it, or raise `ValueError`."""
    folder = os.environ.get(FOLDER_VARIABLE)
    files = Path(folder).expanduser().glob("*.py") if folder else ()
    known: dict[str, EntryPoint | Path] = {file.stem: file for file in files}
    known |= {entry.name: entry for entry in entry_points(group=GROUP)}
    if name not in known:
        choices = f"{suggest(name, sorted(known))} " if known else ""
        raise ValueError(
            f"No builder named {name!r} is installed here. {choices}Install a package with an "
            f"entry point in the group {GROUP}, or set {FOLDER_VARIABLE} to a folder that has "
            f"{name}.py. The --builder flag keeps its files in builders/ under ROWWISE_HOME."
        )
    return known[name]


def load(name: str) -> Callable[..., Any]:
    """Import a builder. In a file, it is the function `build`."""
    place = find(name)
    if isinstance(place, EntryPoint):
        return place.load()
    if "build" not in (names := runpy.run_path(str(place))):
        raise ValueError("Its file must define a function build(inputs, labels).")
    return names["build"]
