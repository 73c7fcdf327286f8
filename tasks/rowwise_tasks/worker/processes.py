"""Starts and watches child processes that cannot outlive their parent, however that dies."""

import gc
import json
import os
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from importlib import import_module
from queue import SimpleQueue
from typing import Any

import psutil

from rowwise_tasks.config import Backend, Config
from rowwise_tasks.errors import Absent, Refusal
from rowwise_tasks.store.workers import Device
from rowwise_tasks.worker import backends
from rowwise_tasks.worker.hardware import Hardware, processor

OUT_OF_RESOURCES = 75
"""The exit status of a child that ran out of disk or memory, and said so in its last line."""
_ABSENT = 3
"""The exit status of a child that found no device."""
_SIGN_OF_LIFE_SECONDS = 0.05
# A process that only looks at a GPU must not take its memory from a job.
_NO_PREALLOCATION = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", "TF_FORCE_GPU_ALLOW_GROWTH": "true"}

# Huge pages make a table's scattered rows quicker to reach, and a heap that keeps what a step
# frees spares the next step its page faults. Only glibc reads this.
MALLOC_TUNABLES = ":".join(
    f"glibc.malloc.{setting}"
    for setting in ("hugetlb=1", f"mmap_threshold={32 << 20}", f"trim_threshold={128 << 20}")
)


def spawn(
    config: Config,
    module: str,
    *arguments: object,
    hardware: Hardware | None = None,
    backend: Backend | None = None,
    variables: Mapping[str, str] | None = None,
    **options: Any,
) -> subprocess.Popen[str]:
    """Run a module in a fresh interpreter: a fork would hang once a runtime has run.

    Its standard input is a pipe, which closes when we die. Its own session keeps a terminal's
    Ctrl-C from it, so that we can stop it in good order.

    Args:
        config: The settings that it will load.
        module: The module to run as `__main__`.
        *arguments: Its command-line arguments.
        hardware: The devices that it may see. By default the CPU alone.
        backend: The runtime that it will load, if any.
        variables: Further environment variables.
        **options: Passed on to `subprocess.Popen`.
    """
    # Of two values for one setting the later counts, which is the operator's.
    tunables = ":".join(filter(None, (MALLOC_TUNABLES, os.environ.get("GLIBC_TUNABLES"))))
    hardware = hardware or Hardware()
    return subprocess.Popen(
        # -P: a file in the working folder must not stand in for a module.
        [sys.executable, "-P", "-m", module, *map(str, arguments)],
        env=config.environment()
        | hardware.environment()
        | (backends.environment(backend, hardware.accelerator) if backend else {})
        | {"GLIBC_TUNABLES": tunables, **(variables or {})},
        stdin=subprocess.PIPE,
        text=True,
        start_new_session=True,
        **options,
    )


def ask(
    config: Config, module: str, *arguments: object, hardware: Hardware, backend: Backend
) -> Any:
    """Run a module in a child process, and return the result that it gives to `answer`.

    Raises:
        Absent: If the child finds no device.
        Refusal: If the child refuses or crashes.
    """
    output: dict[str, Any] = {
        "stdout": subprocess.PIPE,
        "stderr": subprocess.PIPE,
        "errors": "replace",
    }
    child = spawn(
        config,
        module,
        *arguments,
        hardware=hardware,
        backend=backend,
        variables=_NO_PREALLOCATION,
        **output,
    )
    printed, error_output = child.communicate()
    if child.returncode:
        last = "".join(error_output.strip().splitlines()[-1:])
        kind = Absent if child.returncode == _ABSENT else Refusal
        raise kind(last or f"{backends.NAMES[backend]} crashed, with status {child.returncode}.")
    return json.loads(printed.splitlines()[-1])


def find_devices(config: Config, hardware: Hardware) -> tuple[Backend, list[Device]]:
    """Return the first runtime that finds this hardware and its devices, or refuse if none."""
    usable, refusals = backends.candidates(config, hardware.accelerator), []
    if hardware.accelerator == "cpu":
        return usable[0], [processor()]
    for backend in usable:
        try:
            module, kind = "rowwise_tasks.training.list_devices", hardware.accelerator
            devices = ask(config, module, kind, hardware=hardware, backend=backend)
        except Refusal as refusal:
            refusals.append(refusal)
            continue
        # To a pinned process, its one device is the first.
        named = {} if hardware.pinned is None else {"name": str(hardware)}
        return backend, [each | named for each in devices]
    is_absent = all(isinstance(refusal, Absent) for refusal in refusals)
    raise (Absent if is_absent else Refusal)(" ".join(map(str, refusals)))


def answer(find: Callable[[], Any]) -> None:
    """Print what `find` returns for the parent's `ask`, and exit the child process."""
    try:
        print("\n" + json.dumps(find()), flush=True)
    except Refusal as refusal:
        print(refusal, file=sys.stderr, flush=True)
        os._exit(_ABSENT if isinstance(refusal, Absent) else 2)
    os._exit(0)


@contextmanager
def loading_libraries() -> Iterator[None]:
    """Pause the garbage collector for the block, and hide from it all objects that then exist.

    It would otherwise walk the libraries many times as they load, and again during the work.
    """
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        if was_enabled:
            gc.enable()


def load_runtime() -> Any:
    """Import this process's runtime, without the notices that TensorFlow prints as it starts."""
    if os.environ["KERAS_BACKEND"] == "jax":
        return import_module("jax")
    kept = os.dup(sys.stderr.fileno())
    try:
        with open(os.devnull, "w") as nowhere:  # noqa: PTH123
            os.dup2(nowhere.fileno(), sys.stderr.fileno())
            tf = import_module("tensorflow")
            if os.environ.get("CUDA_VISIBLE_DEVICES") == "-1":  # Else a driver's fault must show.
                tf.config.list_physical_devices("GPU")
    finally:
        os.dup2(kept, sys.stderr.fileno())
        os.close(kept)
    return tf


def tell(child: subprocess.Popen[str], message: str) -> None:
    """Send one short message, which a pipe delivers whole."""
    assert child.stdin
    os.write(child.stdin.fileno(), message.encode())


def when_parent_is_gone(act: Callable[[], object]) -> SimpleQueue[bytes]:
    """Call `act` once the parent has died, and return a queue of its messages until then."""
    messages: SimpleQueue[bytes] = SimpleQueue()

    def watch() -> None:
        while message := os.read(sys.stdin.fileno(), 1024):
            messages.put(message)
        act()

    threading.Thread(target=watch, daemon=True).start()
    return messages


class CpuActivity:
    """A child's use of processor time, which tells a frozen child from a slow one."""

    def __init__(self, pid: int) -> None:
        self._pid = pid
        self._used, self._at = 0.0, time.monotonic()

    def seconds_idle(self) -> float:
        """Return how long the child has used no processor time. It must not be reaped yet."""
        child, used = psutil.Process(self._pid), 0.0
        for process in (child, *child.children()):  # It may be waiting for a local cluster.
            with suppress(psutil.NoSuchProcess):
                used += sum(process.cpu_times()[:4])  # With the time of its ended children.
        if used > self._used + _SIGN_OF_LIFE_SECONDS:
            self._used, self._at = used, time.monotonic()
        return time.monotonic() - self._at
