"""Saves and loads an optimizer's whole state, for Keras' files and TensorFlow's checkpoints.

The state is a flat map of arrays, one of which is an index in JSON. The index ties each slot to its
variable, so the state fits a new optimizer whatever its order, layout or frozen layers.
"""

import json
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from rowwise.backends.portable import Variable
from rowwise.optimizers import keras_hooks, matching
from rowwise.optimizers.matching import Entry
from rowwise.optimizers.slots import slots_of

INDEX = "rowwise_index"
_FORMAT = 1

State = Mapping[str, Any]


def export(root: Any) -> dict[str, Any]:
    """Return the state of an optimizer and all its children.

    Apart from the index, the values are the live variables, so nothing is copied until they are
    written.
    """
    arrays: dict[str, Any] = {}

    def keep(variable: Variable | None) -> str | None:
        if variable is None:
            return None
        arrays[name := f"array_{len(arrays)}"] = variable
        return name

    variables = root.owned_variables()
    position = {
        keras_hooks.key_of(root, variable): index for index, variable in enumerate(variables)
    }

    def position_of(variable: Variable | None) -> int | None:
        return None if variable is None else position[keras_hooks.key_of(root, variable)]

    index = {
        "format": _FORMAT,
        "variables": root.describe(variables),
        "wrappers": [
            {"kind": _kind(wrapper), "counters": [keep(c) for c in wrapper.counters()]}
            for wrapper in root.wrappers()
        ],
        "leaves": [
            {
                "kind": _kind(leaf),
                "variables": [position_of(variable) for variable in keras_hooks.built_for(leaf)],
                "steps": keep(keras_hooks.step_counter(leaf)),
                "rate": keep(keras_hooks.rate_variable(leaf)),
                "slots": [
                    {
                        "variable": position_of(slot.owner),
                        "name": slot.name,
                        "array": keep(slot.value),
                    }
                    for slot in slots_of(leaf)
                ],
            }
            for leaf in root.leaves()
        ],
    }
    return {INDEX: np.frombuffer(json.dumps(index).encode(), np.uint8), **arrays}


def load_counts(root: Any, state: State) -> None:
    """Load the step counters, which can be restored before the optimizer is built."""
    index = _index(state)
    for wrapper, saved in zip(root.wrappers(), index["wrappers"], strict=False):
        if _kind(wrapper) == saved["kind"]:
            for counter, name in zip(wrapper.counters(), saved["counters"], strict=True):
                counter.assign(state[name])
    for leaf, saved in zip(root.leaves(), index["leaves"], strict=False):
        if _kind(leaf) == saved["kind"]:
            keras_hooks.step_counter(leaf).assign(state[saved["steps"]])


def load_slots(root: Any, state: State) -> None:
    """Load each saved slot that fits a present variable, and warn of those that do not."""
    index = _index(state)
    matched = matching.match(index["variables"], root.owned_variables())
    position = {keras_hooks.key_of(root, variable): at for at, variable in matched.items()}
    unused = {slot["array"]: (leaf, slot) for leaf in index["leaves"] for slot in leaf["slots"]}
    for leaf in root.leaves():
        owned = [position.get(keras_hooks.key_of(root, v), -1) for v in keras_hooks.built_for(leaf)]
        related = [
            saved
            for saved in index["leaves"]
            if saved["kind"] == _kind(leaf) and set(saved["variables"]) & set(owned)
        ]
        saved_slots = {
            (slot["variable"], slot["name"]): slot["array"]
            for saved in related
            for slot in saved["slots"]
            if slot["variable"] is not None or set(owned) <= set(saved["variables"])
        }
        for slot in slots_of(leaf):
            at = (
                None
                if slot.owner is None
                else position.get(keras_hooks.key_of(root, slot.owner), -1)
            )
            name = saved_slots.get((at, slot.name))
            if name is not None and np.shape(state[name]) == tuple(slot.value.shape):
                slot.value.assign(state[name])
                unused.pop(name, None)
        if owned:
            _load_progress(leaf, owned, related, state)
    if unused:
        dropped = [_describe(index, leaf, slot) for leaf, slot in unused.values()]
        warnings.warn(
            f"These saved slots have no owner in {root.name}, and are dropped: "
            f"{', '.join(dropped)}.",
            stacklevel=2,
        )


def _load_progress(leaf: Any, owned: list[int], related: list[Entry], state: State) -> None:
    """Load a leaf's step count and rate from the saved leaf that shares most of its variables.

    Bias corrections read the step count, so it goes with the slots, and is 0 without them.
    """
    nearest = max(
        related, key=lambda saved: len(set(saved["variables"]) & set(owned)), default=None
    )
    keras_hooks.step_counter(leaf).assign(state[nearest["steps"]] if nearest else 0)
    rate = keras_hooks.rate_variable(leaf)
    if nearest and nearest["rate"] and rate is not None and set(owned) <= set(nearest["variables"]):
        rate.assign(state[nearest["rate"]])


def _index(state: State) -> Entry:
    index = json.loads(np.asarray(state[INDEX]).tobytes())
    if index["format"] > _FORMAT:
        raise ValueError(f"The optimizer was saved in format {index['format']}. Upgrade Rowwise.")
    return index


def _kind(optimizer: Any) -> str:
    return getattr(optimizer, "kind", type(optimizer).__name__)


def _describe(index: Entry, leaf: Entry, slot: Entry) -> str:
    owner = (
        "" if slot["variable"] is None else f" of {index['variables'][slot['variable']]['path']}"
    )
    return f"{leaf['kind']}'s {slot['name']}{owner}"
