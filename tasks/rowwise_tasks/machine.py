"""The memory and cores that this process may use: the machine's, or less in a container."""

import os
from contextlib import suppress
from pathlib import Path

import psutil

_LIMIT_FILES = {"": ("", "memory.max"), "memory": ("memory", "memory.limit_in_bytes")}
"""The folder and file of a memory limit, by controller in /proc/self/cgroup. Version 2 of control
groups leaves the controller blank."""


def usable_memory(root: Path = Path("/")) -> int:
    """Return the bytes of memory that this process may use.

    That is the least of the machine's memory and the limits of our control group and those above
    it. `root` is where to look for `proc` and `sys`.
    """
    limits, lines = [psutil.virtual_memory().total], []
    with suppress(OSError):  # Only Linux has them.
        lines = (root / "proc/self/cgroup").read_text().splitlines()
    for _, controllers, group in (line.split(":", 2) for line in lines):
        for folder, file in (_LIMIT_FILES[x] for x in controllers.split(",") if x in _LIMIT_FILES):
            # A container sees its own group at the top, whatever that is called outside.
            for each in (own := Path(group.lstrip("/")), *own.parents):
                with suppress(OSError, ValueError):  # With no limit, it says "max".
                    limits.append(int((root / "sys/fs/cgroup" / folder / each / file).read_text()))
    return min(limits)


def usable_cores() -> int:
    """Return the number of cores that this process may run on."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
