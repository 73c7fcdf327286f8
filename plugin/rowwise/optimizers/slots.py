"""Finds the slots of any Keras optimizer, and the variable that each belongs to."""

import math
from typing import Any, NamedTuple

import keras
import numpy as np

from rowwise.backends.portable import Variable
from rowwise.optimizers import keras_hooks


class Slot(NamedTuple):
    """A variable of optimizer state, with its name and the model variable that it belongs to."""

    owner: Variable | None
    """The model's variable, or None for state that has none, such as Nadam's product."""
    name: str
    value: Variable


def path_of(variable: Variable) -> str:
    """Return a Keras variable's path, or a `tf.Variable`'s name."""
    return variable.path if hasattr(variable, "path") else variable.name.removesuffix(":0")


def prefix_of(variable: Variable) -> str:
    """Return the prefix that Keras gives to the names of this variable's slots."""
    if hasattr(variable, "path"):
        return variable.path.replace("/", "_") + "_"
    return variable.name.replace("/", "_").replace(":", "_") + "_"


def slots_of(optimizer: Any) -> list[Slot]:
    """Return all the slots of an optimizer.

    Our optimizers list their own. For Keras', the owners are inferred from the attributes that hold
    the slots.
    """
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
    """Return the memory that a variable's values take."""
    dtype = keras.backend.standardize_dtype(variable.dtype)
    return math.prod(variable.shape) * np.dtype(dtype).itemsize
