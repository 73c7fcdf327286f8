"""A table of an optimizer's variables, their owners, and the memory of their slots."""

from typing import Any

from rowwise.optimizers import keras_hooks
from rowwise.optimizers.slots import Slot, path_of, size_in_bytes, slots_of


def summarize(root: Any) -> str:
    """Return the table that `Optimizer.summary` prints."""
    owners: dict[Any, str] = {}
    slots: dict[Any, list[Slot]] = {}
    for leaf in root.leaves():
        owners |= {keras_hooks.key_of(root, v): leaf.name for v in keras_hooks.built_for(leaf)}
        for slot in slots_of(leaf):
            key = leaf.name if slot.owner is None else (keras_hooks.key_of(root, slot.owner),)
            slots.setdefault(key, []).append(slot)

    def cells(group: list[Slot]) -> list[str]:
        return [", ".join(slot.name for slot in group) or "-", _formatted_size(group)]

    rows = [["Variable", "Shape", "Owner", "Slots", "Slot memory"]]
    for variable in root.owned_variables():
        key = keras_hooks.key_of(root, variable)
        described = [path_of(variable), str(tuple(variable.shape)), owners.get(key, "none")]
        rows.append([*described, *cells(slots.get((key,), []))])
    for leaf in root.leaves():
        if shared := slots.get(leaf.name):
            rows.append(["(other state)", "", leaf.name, "", _formatted_size(shared)])
    rows.append(
        ["Total", "", "", "", _formatted_size([slot for each in slots.values() for slot in each])]
    )
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join([*map(str.ljust, row[:-1], widths), row[-1].rjust(widths[-1])]) for row in rows
    )


def _formatted_size(slots: list[Slot]) -> str:
    size = sum(size_in_bytes(slot.value) for slot in slots)
    for unit, scale in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if size >= scale:
            return f"{size / scale:.2f} {unit}"
    return f"{size} B"
