"""The memory and cores that this process may use: the machine's, or less in a container."""

import os
from contextlib import suppress
from pathlib import Path

import psutil

_LIMIT_FILES = {"": ("", "memory.max"), "memory": ("memory", "memory.limit_in_bytes")}
"""By the controllers in /proc/self/cgroup, which version 2 leaves blank: its folder and file."""


def usable_memory(root: Path = Path("/")) -> int:
    """The least of the machine's memory and the limits of our control group and those above it."""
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
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
