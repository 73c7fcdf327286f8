"""Reads the forms of arguments that the libraries we replace accept."""

from typing import Any

import keras
from keras import ops

from rowwise.backends.portable import Variable


def either(**names: Any) -> Any:
    """Return the value of an argument that has two names, or None if it got neither."""
    given = [value for value in names.values() if value is not None]
    if len(given) > 1:
        raise TypeError(f"{' and '.join(names)} are two names for one argument. Give only one.")
    return given[0] if given else None


def number_in(name: str, given: Any) -> Any:
    """Return the present value of a tensor or variable. Any other argument is returned as it is."""
    if not hasattr(given, "shape"):
        return given
    if tuple(given.shape) != ():
        raise ValueError(f"{name} must be a single number, but has the shape {tuple(given.shape)}.")
    return ops.convert_to_numpy(given).item()


def variable_in(given: Any) -> Variable | None:
    """Return a Keras variable that shares its value with this one, or None if it is no variable."""
    if isinstance(given, keras.Variable):
        return given
    is_native = hasattr(given, "assign") or type(given).__name__ == "Parameter"
    return keras.Variable(given, dtype=given.dtype, trainable=False) if is_native else None
