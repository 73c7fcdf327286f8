"""The device that was asked for: how a library is sent there, and whether it got there."""

import os
import platform
from collections.abc import Iterable
from typing import Any, Literal

Device = Literal["gpu", "cpu"]
TORCH_NAMES = {"gpu": "cuda", "cpu": "cpu"}
MATMUL_PRECISION = "highest"
"""Full float32 in both libraries. Left alone, JAX would take TF32 on a GPU, and PyTorch not."""
FULL_PRECISION = {
    "JAX_DEFAULT_MATMUL_PRECISION": MATMUL_PRECISION,
    "TORCH_ALLOW_TF32_CUBLAS_OVERRIDE": "0",
}
"""For the contenders. A service must see to its own."""


class WrongDevice(RuntimeError):
    pass


def variables_for(device: Device) -> dict[str, str]:
    """The environment of a process that is yet to import JAX or PyTorch."""
    platforms = "cpu" if device == "cpu" else os.environ.get("JAX_PLATFORMS") or "cuda,cpu"
    return {
        "KERAS_BACKEND": "jax",
        "JAX_PLATFORMS": platforms,
        "KERAS_TORCH_DEVICE": TORCH_NAMES[device],
        # Or the first process would take most of the memory that all contenders share.
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
    }


def describe_jax(device: Device) -> dict[str, str]:
    import jax
    import keras

    try:
        found = jax.devices()[0]
    except (RuntimeError, AssertionError) as error:  # The latter if no platform is left to try.
        raise WrongDevice(f"JAX sees no {device.upper()}: {error!r}.") from None
    if found.platform != device:
        asked = jax.config.jax_platforms
        raise WrongDevice(f"JAX sees no {device.upper()}, only {found} (JAX_PLATFORMS={asked}).")
    return {"JAX's device": found.device_kind, "JAX": jax.__version__, "Keras": keras.__version__}


def describe_torch(device: Device) -> str:
    import torch

    if device == "gpu" and not torch.cuda.is_available():
        raise WrongDevice(f"PyTorch {torch.__version__} sees no GPU.")
    name = torch.cuda.get_device_name() if device == "gpu" else f"cpu ({platform.machine()})"
    return f"PyTorch {torch.__version__}, on {name}."


def require_on(asked: str, found: set[str]) -> None:
    if found != {asked}:
        raise WrongDevice(f"The weights must be on {asked}, but are on {', '.join(sorted(found))}.")


def platforms_of(variables: Iterable[Any]) -> set[str]:
    """Return where these Keras variables are, on JAX or PyTorch, in JAX's words."""
    values = [variable.value for variable in variables]
    if hasattr(values[0], "is_cuda"):
        return {"gpu" if value.is_cuda else value.device.type for value in values}
    return {device.platform for value in values for device in value.devices()}


def wait_for(variables: Iterable[Any]) -> None:
    """Wait until the device has finished writing these Keras variables."""
    for value in (variable.value for variable in variables):
        if hasattr(value, "block_until_ready"):
            value.block_until_ready()
        elif value.is_cuda:
            import torch

            torch.cuda.synchronize()
            return
