"""The folders in which trainers keep their compiled steps, so that later attempts compile less.

Any of them may be deleted at any time.
"""

import hashlib
import json
import os
import re
import shutil
import time
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

from rowwise_tasks.config import Config
from rowwise_tasks.machine import usable_cores

_SECONDS_A_PERIOD = 30 * 86400
"""Trainers begin a new folder this often, so that none grows for ever."""


def folder_for(config: Config, backend: str) -> Path:
    """Return the folder for code that this installation of a runtime compiles on this machine."""
    package = find_spec(backend)
    installed = (
        package and package.origin and [package.origin, Path(package.origin).stat().st_mtime]
    )
    processor = set[str]()
    with suppress(OSError):  # Only Linux has it.
        described = Path("/proc/cpuinfo").read_text()
        processor.update(re.findall(r"^(?:model name|flags|Features|CPU part).*", described, re.M))
    key = [sorted(processor), usable_cores(), os.environ.get("XLA_FLAGS"), installed]
    name = hashlib.sha256(json.dumps(key).encode()).hexdigest()[:16]
    return _root(config) / str(_period()) / name


def environment(folder: Path) -> dict[str, str]:
    """Return the variables that point TensorFlow and Numba at a folder, before they are loaded.

    TensorFlow's cache is used only for a CPU.
    """
    quoted = json.dumps(str(folder / "xla"), ensure_ascii=False)
    flags = (
        f"--tf_xla_persistent_cache_directory={quoted}",
        "--tf_xla_persistent_cache_device_types=CPU",
        os.environ.get("TF_XLA_FLAGS", ""),  # Of two values for one flag, the later counts.
    )
    return {"TF_XLA_FLAGS": " ".join(flags), "NUMBA_CACHE_DIR": str(folder / "numba")}


def prune(config: Config) -> None:
    """Delete the folders from before the previous period, whose trainers may still run."""
    for folder in _root(config).glob("[0-9]*"):
        if folder.name not in (str(_period()), str(_period() - 1)):
            discard(folder)


def discard(folder: Path) -> None:
    """Delete a folder, if it is there."""
    shutil.rmtree(folder, ignore_errors=True)


def _root(config: Config) -> Path:
    return config.folder / "compiled"


def _period() -> int:
    return int(time.time() // _SECONDS_A_PERIOD)
