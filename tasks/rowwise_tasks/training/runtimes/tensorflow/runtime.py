"""TensorFlow's part in a step: differentiation, precision, and finding devices."""

import itertools
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.client import device_lib
from tensorflow.python.framework import ops as framework

from rowwise.arrays import Array
from rowwise.backends.on_tensorflow import DistinctRows
from rowwise.backends.portable import Tensor, Variable
from rowwise.settings.optimizers import Shape
from rowwise_tasks.store.workers import Device
from rowwise_tasks.training.runtime_api import base
from rowwise_tasks.training.runtimes.tensorflow import strategies
from rowwise_tasks.training.runtimes.tensorflow.devices import OneDevice
from rowwise_tasks.worker.hardware import processor

_FAR_ABOVE_ANY_COUNT = 10**12


class Runtime(base.Runtime):
    """The runtime on TensorFlow."""

    name, version = "tensorflow", tf.__version__

    def __init__(self) -> None:
        # By default, float32 products are TensorFloat-32 on a GPU and bfloat16 on a TPU.
        tf.config.experimental.enable_tensor_float_32_execution(False)

    def set_threads(self, count: int) -> None:
        tf.config.threading.set_intra_op_parallelism_threads(count)

    def cache_compiled_code(self, folder: Path, threads: int) -> None:
        # TensorFlow got the folder from its flags. Its keys hold the functions' names,
        # which end in the next value of a counter. That also counts eager tensors, whose number
        # differs between a new job and a restored one, so the names get a counter of their own.
        framework.uid = itertools.count(threads * _FAR_ABOVE_ANY_COUNT).__next__

    def list_devices(self, accelerator: str) -> list[Device]:
        if accelerator == "cpu":
            return [processor()]
        if accelerator == "tpu":
            cores = strategies.tpu_strategy().extended.worker_devices
            return [
                {"name": f"TPU:{index}", "description": core, "memory_bytes": None}
                for index, core in enumerate(cores)
            ]
        strategies.require(accelerator)
        # No public call gives a device's memory.
        gpus = [each for each in device_lib.list_local_devices() if each.device_type == "GPU"]
        details = map(
            tf.config.experimental.get_device_details, tf.config.list_physical_devices("GPU")
        )
        return [
            {
                "name": each.name.removeprefix("/device:"),
                "description": detail.get("device_name", "GPU"),
                "memory_bytes": each.memory_limit,
            }
            for each, detail in zip(gpus, details, strict=False)
        ]

    def device(self, accelerator: str = "cpu", index: int = 0) -> OneDevice:
        return OneDevice(accelerator, index)

    def on_cpu(self) -> AbstractContextManager[Any]:
        return tf.device(OneDevice("cpu").name)

    def value_and_grad(
        self, function: Callable[[Any], Tensor], sources: Any, scale: int = 1
    ) -> tuple[Tensor, Any]:
        with tf.GradientTape() as tape:
            tape.watch(sources)
            value = function(sources)
        # A factorization of one feature has no pairs, and so no use for its embeddings.
        return value, tape.gradient(value, sources, tf.constant(scale, "float32"), "zero")

    def view(self, variable: Variable) -> Array:
        with tf.device(variable.value.device):  # With a TPU pod, the default is remote.
            return memory_of(variable.value.read_value())

    @contextmanager
    def tensorfloat32(self, is_allowed: bool) -> Iterator[None]:
        tf.config.experimental.enable_tensor_float_32_execution(is_allowed)
        try:
            yield
        finally:
            tf.config.experimental.enable_tensor_float_32_execution(False)

    def is_out_of_memory(self, error: BaseException) -> bool:
        return isinstance(error, tf.errors.ResourceExhaustedError)

    def sparse_gradient(self, values: Tensor, rows: Tensor, shape: Shape) -> DistinctRows:
        return DistinctRows(values, rows, tf.constant(shape))


def memory_of(tensor: Tensor) -> Array:
    """Return a writable NumPy view of a CPU tensor's memory."""
    shared = np.from_dlpack(tensor)  # NumPy takes TensorFlow's DLPack for read-only.
    interface = shared.__array_interface__ | {"data": (shared.ctypes.data, False)}
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=shared))
