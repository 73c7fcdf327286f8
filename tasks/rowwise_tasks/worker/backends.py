"""Chooses a process's runtime, TensorFlow or JAX, and the environment that it needs.

Nothing here loads either of them.
"""

import os
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from rowwise_tasks.config import Backend, Config
from rowwise_tasks.errors import Absent, Refusal
from rowwise_tasks.worker.hardware import NO_TPU, remote_tpu

if TYPE_CHECKING:
    from rowwise_tasks.spec.job import JobSpec

NAMES: dict[Backend, str] = {"tensorflow": "TensorFlow", "jax": "JAX"}
REPEATABLE_GPU = "--xla_gpu_deterministic_ops=true"
"""The XLA flag for deterministic results. Without it, XLA times several kernels for each matrix
product, and two processes may pick different ones."""

_JAX_PLATFORMS = {"gpu": "cuda", "tpu": "tpu"}
_JAX_MEMORY_SHARES = "XLA_CLIENT_MEM_FRACTION", "XLA_PYTHON_CLIENT_MEM_FRACTION"
_TPU_PASSES = "mlir_bridge", "convert_control_to_data_outputs_pass", "merge_control_flow_pass"


class Requirement(NamedTuple):
    """A setting of a job that only one runtime can honour."""

    backend: Backend
    setting: str


def install_command(backend: Backend, accelerator: str = "cpu") -> str:
    """Return the pip command that installs a runtime for a kind of device."""
    extra = "service" if accelerator == "cpu" else accelerator
    return f'pip install ".[{extra}{"-jax" if backend == "jax" else ""}]"'


def no_device(backend: Backend, accelerator: str) -> str:
    """Return the message for a runtime that finds no device of this kind."""
    return (
        f"{NAMES[backend]} finds no {accelerator.upper()} on this worker. Check its driver, and "
        f"install the libraries with: {install_command(backend, accelerator)}."
    )


def is_usable(backend: Backend, accelerator: str = "cpu") -> bool:
    """Return whether a runtime is installed, in a build that can compile for this device."""
    if backend == "tensorflow" and accelerator == "cpu" and _is_tpu_build():
        return False
    return find_spec(backend) is not None


def candidates(config: Config, accelerator: str) -> list[Backend]:
    """Return the usable runtimes for a kind of device, best first, or refuse if there is none."""
    wanted: list[Backend] = ["tensorflow", "jax"] if accelerator == "cpu" else ["jax", "tensorflow"]
    if config.backend:
        wanted = [config.backend]
    if accelerator == "tpu" and remote_tpu():
        if config.backend == "jax":
            raise Refusal("TPU_NAME names a pod, which needs TensorFlow. Unset ROWWISE_BACKEND.")
        wanted = ["tensorflow"]
    if usable := [backend for backend in wanted if is_usable(backend, accelerator)]:
        return usable
    if "tensorflow" in wanted and _is_tpu_build():
        raise Absent(
            "tensorflow-tpu cannot compile for a CPU, so this environment runs no cpu jobs. Use "
            'rowwise serve --workers 0 here, and pip install ".[service]" in another.'
        )
    asked = f"ROWWISE_BACKEND is {config.backend}, but " if config.backend else ""
    commands = " or ".join(install_command(backend, accelerator) for backend in wanted)
    raise Refusal(f"{asked}{NAMES[wanted[0]]} is not installed. Install it with: {commands}")


def for_predictions(config: Config) -> Backend:
    """Return the predictor's runtime. On TensorFlow it compiles nothing, so a TPU build will do."""
    if _is_tpu_build() and config.backend != "jax":
        return "tensorflow"
    return candidates(config, "cpu")[0]


def requirement_of(spec: "JobSpec") -> Requirement | None:
    """Return the setting that ties a spec to one runtime, or None if either will do."""
    strategy = spec.distribution.strategy
    if strategy in ("parameter_server", "sharded"):
        backend: Backend = "jax" if strategy == "sharded" else "tensorflow"
        return Requirement(backend, f"distribution.strategy {strategy!r}")
    if spec.embedding.placement == "sparsecore":
        return Requirement("tensorflow", "embedding.placement 'sparsecore'")
    return None


def for_job(spec: "JobSpec", usual: Backend) -> Backend:
    """Return the worker's `usual` runtime, unless the job needs the other and it is installed."""
    needed = requirement_of(spec)
    return needed.backend if needed and is_usable(needed.backend, spec.accelerator) else usual


def require(spec: "JobSpec", running: Backend) -> None:
    """Refuse a spec that needs another runtime than the one that is running."""
    if (needed := requirement_of(spec)) and needed.backend != running:
        raise Refusal(
            f"{needed.setting} needs {NAMES[needed.backend]}, which this worker lacks. Install it "
            f"there with: {install_command(needed.backend, spec.accelerator)}"
        )


def environment(backend: Backend, accelerator: str) -> dict[str, str]:
    """Return the variables for a child process that loads a runtime.

    An operator's own choices of XLA flags, platforms and memory share win.
    """
    # A user's own Keras settings are for their own models.
    variables = {"KERAS_BACKEND": backend, "TF_CPP_MIN_LOG_LEVEL": "3"}
    if accelerator == "gpu":  # Of two values for one flag, the later counts.
        variables["XLA_FLAGS"] = f"{REPEATABLE_GPU} {os.environ.get('XLA_FLAGS', '')}".strip()
    return variables | (_of_jax(accelerator) if backend == "jax" else _of_tensorflow(accelerator))


def _of_jax(accelerator: str) -> dict[str, str]:
    if accelerator == "cpu":
        return {"JAX_PLATFORMS": "cpu"}
    # The doctor computes its reference on the CPU.
    platforms = (os.environ.get("JAX_PLATFORMS") or _JAX_PLATFORMS[accelerator]).split(",")
    variables = {"JAX_PLATFORMS": ",".join(dict.fromkeys([*platforms, "cpu"]))}
    if not any(name in os.environ for name in _JAX_MEMORY_SHARES):
        variables[_JAX_MEMORY_SHARES[0]] = "0.92"  # JAX would leave a quarter of a GPU unused.
    return variables


def _of_tensorflow(accelerator: str) -> dict[str, str]:
    variables = {
        "GRPC_FAIL_FAST": "use_caller",  # Or a call to a dead parameter server would wait for good.
        "grpc_proxy": "",  # Or a cluster's traffic would go to the `http_proxy`.
    }
    if accelerator != "tpu":
        return variables
    # A pod's chips belong to its own hosts, and the library here would claim this machine's.
    wanted = NO_TPU if remote_tpu() else _local_tpu_library()
    passes = " ".join(f"--tf_mlir_enable_{name}=true" for name in _TPU_PASSES)
    wanted = wanted | {"TF_XLA_FLAGS": passes}  # SparseCore needs them.
    return variables | {name: value for name, value in wanted.items() if name not in os.environ}


def _local_tpu_library() -> dict[str, str]:
    """Return the variables that point TensorFlow at `libtpu`, which it does not find itself."""
    package = find_spec("libtpu")
    if package is None or package.origin is None:
        return {}
    return {
        "PJRT_DEVICE": "TPU",
        "NEXT_PLUGGABLE_DEVICE_USE_C_API": "true",
        "TF_PLUGGABLE_DEVICE_LIBRARY_PATH": str(Path(package.origin).with_name("libtpu.so")),
    }


def _is_tpu_build() -> bool:
    return any(metadata.distributions(name="tensorflow-tpu"))
