"""Which state of any Keras optimizer belongs to which variable."""

import math
from typing import Any, NamedTuple

import keras
import numpy as np

from rowwise.backends.portable import Variable
from rowwise.optimizers import keras_hooks


class Slot(NamedTuple):
    owner: Variable | None
    """None for state that names no variable, such as Nadam's product."""
    name: str
    value: Variable


def path_of(variable: Variable) -> str:
    return variable.path if hasattr(variable, "path") else variable.name.removesuffix(":0")


def prefix_of(variable: Variable) -> str:
    """How Keras begins the names of this variable's slots."""
    if hasattr(variable, "path"):
        return variable.path.replace("/", "_") + "_"
    return variable.name.replace("/", "_").replace(":", "_") + "_"


def slots_of(optimizer: Any) -> list[Slot]:
    """Our own optimizers know their slots. Those of Keras are told by where it keeps them."""
    known = {id(slot.value): slot for slot in getattr(optimizer, "own_slots", list)()}
    variables = keras_hooks.built_for(optimizer)
    for attribute, held in keras_hooks.state_attributes(optimizer).items():
        if not isinstance(held, list):
            known[id(held)] = Slot(None, attribute.lstrip("_"), held)
        elif len(held) == len(variables):
            for owner, value in zip(variables, held, strict=True):
                if value is not None:
                    is_named = value.name.startswith(prefix := prefix_of(owner))
                    name = value.name.removeprefix(prefix) if is_named else attribute.lstrip("_")
                    known[id(value)] = Slot(owner, name, value)
    return [
        known.get(id(value)) or Slot(None, f"state_{index}", value)
        for index, value in enumerate(keras_hooks.slot_variables(optimizer))
    ]


def size_in_bytes(variable: Variable) -> int:
    dtype = keras.backend.standardize_dtype(variable.dtype)
    return math.prod(variable.shape) * np.dtype(dtype).itemsize
