"""Matches the variables in a saved file to those of the present model."""

from collections.abc import Sequence
from typing import Any

from rowwise.backends.portable import Variable
from rowwise.optimizers.slots import path_of

Entry = dict[str, Any]


def describe(variable: Variable, ordered: bool = True) -> Entry:
    """Return the JSON entry that identifies a variable in a saved file.

    `ordered` says whether its position in the saved list is its position in the model.
    """
    shape = [int(size) for size in variable.shape]
    return {
        "path": path_of(variable),
        "shape": shape,
        "trainable": bool(variable.trainable),
        "ordered": ordered,
    }


def match(saved: Sequence[Entry], variables: Sequence[Variable]) -> dict[int, Variable]:
    """Return the present variable for each saved one that has any, by its index in `saved`.

    Paths alone will not do: Keras numbers layers by itself, so the `dense_1` of one process may
    be the `dense` of the next.
    """
    present = [describe(variable) for variable in variables]
    everything = dict(enumerate(saved))
    # A model that was saved with frozen layers builds its optimizer without them.
    trainable = {index: entry for index, entry in everything.items() if entry["trainable"]}
    by_path = {entry["path"]: position for position, entry in enumerate(present)}

    def by_name(entries: dict[int, Entry]) -> dict[int, Variable]:
        paths = {entry["path"] for entry in entries.values()}
        if len(paths) < len(entries) or len(by_path) < len(present):
            return {}
        positions = {index: by_path.get(entry["path"]) for index, entry in entries.items()}
        return {
            index: variables[position]
            for index, position in positions.items()
            if position is not None and present[position]["shape"] == entries[index]["shape"]
        }

    for entries in (everything, trainable):
        if len(matched := by_name(entries)) == len(entries) == len(present):
            return matched
        shapes = [entry["shape"] for entry in entries.values() if entry["ordered"]]
        if shapes == [entry["shape"] for entry in present]:
            return dict(zip(entries, variables, strict=True))
    # Where one side has all of the other's paths, nothing was renumbered.
    matched = by_name(everything)
    return matched if len(matched) == min(len(saved), len(present)) else {}
