"""The backend that Keras runs on. Only its own library is imported."""

from importlib import import_module

import keras

from rowwise.backends.portable import Backend

_MODULES = {"tensorflow": "on_tensorflow", "jax": "on_jax", "torch": "on_torch"}
_module = _MODULES.get(keras.backend.backend(), "portable")

backend: Backend = import_module(f"rowwise.backends.{_module}").Backend()
