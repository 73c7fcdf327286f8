"""The devices that a process may use, as far as can be told without loading a runtime."""

import os
import platform
import re
import socket
from typing import NamedTuple, Self

from rowwise_tasks.config import host_and_port
from rowwise_tasks.errors import Refusal
from rowwise_tasks.machine import usable_cores, usable_memory
from rowwise_tasks.store.workers import Device

_NO_GPU = {"CUDA_VISIBLE_DEVICES": "-1"}
# The first process to load a TPU's library locks all others out.
NO_TPU = {"TPU_LOAD_LIBRARY": "0", "TF_PLUGGABLE_DEVICE_LIBRARY_PATH": ""}


class Hardware(NamedTuple):
    """The devices that a process may use: all of one kind, or a single one."""

    accelerator: str = "cpu"
    pinned: int | None = None
    """The index of the one device to use, among those that this process sees, or None for all."""

    @classmethod
    def parse(cls, accelerator: str, device: str | None) -> Self:
        """Parse the `--accelerator` and `--device` flags. A device is written as `1` or `GPU:1`."""
        if device is None:
            return cls(accelerator)
        named = re.fullmatch(rf"(?:{accelerator}:)?([0-9]{{1,4}})", device, re.IGNORECASE)
        if not named:
            raise Refusal(
                f"--device must be a number, such as 0 or {accelerator.upper()}:0, of a device "
                f"of --accelerator {accelerator}; got {device!r}."
            )
        if accelerator == "cpu" and int(named[1]):
            raise Refusal("All processors count as device 0. To pin some cores, use taskset.")
        return cls(accelerator, int(named[1]))

    def environment(self) -> dict[str, str]:
        """Return the variables under which a child process sees these devices, and no others."""
        if self.accelerator == "gpu":
            return NO_TPU | self._narrowed("CUDA_VISIBLE_DEVICES")
        if self.accelerator == "tpu":
            alone = dict.fromkeys(("TPU_CHIPS_PER_PROCESS_BOUNDS", "TPU_PROCESS_BOUNDS"), "1,1,1")
            one_chip = self._narrowed("TPU_VISIBLE_CHIPS")
            return _NO_GPU | one_chip | (alone if one_chip else {})
        return _NO_GPU | NO_TPU

    def _narrowed(self, variable: str) -> dict[str, str]:
        """Narrow a variable that lists visible devices to the pinned one."""
        if self.pinned is None:
            return {}
        if variable not in os.environ:
            return {variable: str(self.pinned)}
        visible = os.environ[variable].split(",")
        if self.pinned >= len(visible):
            raise Refusal(f"There is no device {self.pinned} in {variable}={os.environ[variable]}.")
        return {variable: visible[self.pinned]}

    def __str__(self) -> str:
        return self.accelerator.upper() + ("" if self.pinned is None else f":{self.pinned}")


def remote_tpu() -> str | None:
    """Return the name in `TPU_NAME` of a pod or of another machine's TPU, or None if local."""
    name = os.environ.get("TPU_NAME") or "local"
    return None if name == "local" else name


def processor() -> Device:
    """Describe this machine's processors as one device."""
    description = f"{usable_cores()} cores, {platform.machine()}"
    return {"name": "CPU:0", "description": description, "memory_bytes": usable_memory()}


def is_listening(address: str) -> bool:
    """Return whether a cluster's node accepts connections at this `host:port`."""
    try:
        socket.create_connection(host_and_port(address), 5).close()
    except OSError:
        return False
    return True
