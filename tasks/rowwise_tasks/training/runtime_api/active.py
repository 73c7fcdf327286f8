"""The runtime of the backend that Keras runs on. Only its own library is imported."""

from importlib import import_module

import keras

from rowwise_tasks.training.runtime_api.base import Runtime

PACKAGE = f"rowwise_tasks.training.runtimes.{keras.backend.backend()}"

runtime: Runtime = import_module(f"{PACKAGE}.runtime").Runtime()
