"""JAX's part in a step: differentiation, precision, and finding devices."""

import os
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Any

import jax
import numpy as np

from rowwise.arrays import Array
from rowwise.backends.portable import Tensor, Variable
from rowwise_tasks.errors import Absent
from rowwise_tasks.store.workers import Device
from rowwise_tasks.training.runtime_api import base
from rowwise_tasks.training.runtimes.jax.devices import Mesh
from rowwise_tasks.worker import backends
from rowwise_tasks.worker.hardware import processor


class Runtime(base.Runtime):
    """The runtime on JAX."""

    name, version = "jax", jax.__version__

    def __init__(self) -> None:
        # By default, float32 products are TensorFloat-32 on a GPU and bfloat16 on a TPU.
        jax.config.update("jax_default_matmul_precision", "highest")

    def set_threads(self, count: int) -> None:
        os.environ["PJRT_NPROC"] = str(count)  # XLA reads it as it starts. JAX has no such setting.

    def cache_compiled_code(self, folder: Path, threads: int) -> None:
        if not jax.config.jax_compilation_cache_dir:  # An operator's own cache wins.
            jax.config.update("jax_compilation_cache_dir", str(folder / f"jax-{threads}"))
            jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)

    def list_devices(self, accelerator: str) -> list[Device]:
        if accelerator == "cpu":
            return [processor()]
        return [
            {
                "name": f"{accelerator.upper()}:{index}",
                "description": device.device_kind,
                "memory_bytes": (device.memory_stats() or {}).get("bytes_limit"),
            }
            for index, device in enumerate(find_devices(accelerator))
        ]

    def device(self, accelerator: str = "cpu", index: int = 0) -> Mesh:
        return Mesh(accelerator, [find_devices(accelerator)[index]])

    def on_cpu(self) -> AbstractContextManager[Any]:
        return jax.default_device(find_devices("cpu")[0])

    def value_and_grad(
        self, function: Callable[[Any], Tensor], sources: Any, scale: int = 1
    ) -> tuple[Tensor, Any]:
        value, backward = jax.vjp(function, sources)
        return value, backward(np.float32(scale))[0]

    def view(self, variable: Variable) -> Array:
        return np.asarray(variable.value)

    def tensorfloat32(self, is_allowed: bool) -> AbstractContextManager[Any]:
        return jax.default_matmul_precision("tensorfloat32" if is_allowed else "highest")

    def is_out_of_memory(self, error: BaseException) -> bool:
        # JAX raises several types for it, which share only XLA's words.
        text = str(error)
        return "RESOURCE_EXHAUSTED" in text or "Out of memory" in text

    def int64(self) -> AbstractContextManager[Any]:
        return jax.enable_x64()


def find_devices(accelerator: str) -> list[Any]:
    """Return this machine's JAX devices of one kind, or raise `Absent` if there is none."""
    try:
        return jax.local_devices(backend=accelerator)
    except (RuntimeError, AssertionError) as error:  # The latter if no platform is left to try.
        details = " ".join(str(error).split())[:300]
        raise Absent(f"{backends.no_device('jax', accelerator)} JAX says: {details}") from None


def divide_cpu(count: int) -> None:
    """Split the CPU into at least this many virtual devices, unless JAX has already started."""
    with suppress(RuntimeError):
        jax.config.update("jax_num_cpu_devices", max(count, jax.config.jax_num_cpu_devices))
