"""The folders in which trainers keep their compiled steps, so that later attempts compile less.

Any of them may be deleted at any time.
"""

import hashlib
import json
import os
import re
import shutil
import time
from collections.abc import Collection
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

from rowwise_tasks.config import Config
from rowwise_tasks.machine import usable_cores

_SECONDS_A_PERIOD = 30 * 86400
"""Trainers begin a new folder this often, so that none grows for ever."""
_ROOM = 256 << 20
"""The free bytes that a disk needs for TensorFlow to cache its code there."""
_KERNELS = Path(__file__).parents[1] / "training/runtimes/tensorflow/kernels"


def folder_for(config: Config, backend: str) -> Path:
    """Return the folder for code that this installation compiles on this machine."""
    # Numba notices changed sources too, but then gives its old files' names to other code.
    packages = filter(None, map(find_spec, (backend, "numba")))
    sources = [*(Path(x.origin) for x in packages if x.origin), *sorted(_KERNELS.glob("*.py"))]
    installed = [(str(source), source.stat().st_mtime) for source in sources]
    processor = set[str]()
    with suppress(OSError):  # Only Linux has it.
        described = Path("/proc/cpuinfo").read_text()
        processor.update(re.findall(r"^(?:model name|flags|Features|CPU part).*", described, re.M))
    key = [sorted(processor), usable_cores(), os.environ.get("XLA_FLAGS"), installed]
    name = hashlib.sha256(json.dumps(key).encode()).hexdigest()[:16]
    return _root(config) / str(_period()) / name


def environment(folder: Path) -> dict[str, str]:
    """Return the variables that point TensorFlow and Numba at a folder, before they are loaded.

    TensorFlow's cache is used only for a CPU, and only if the folder can take more files, since
    TensorFlow fails a step whose code it cannot save.
    """
    numba = {"NUMBA_CACHE_DIR": str(folder / "numba")}
    if not _has_room(folder):
        return numba
    quoted = json.dumps(str(folder / "xla"), ensure_ascii=False)
    flags = (
        f"--tf_xla_persistent_cache_directory={quoted}",
        "--tf_xla_persistent_cache_device_types=CPU",
        os.environ.get("TF_XLA_FLAGS", ""),  # Of two values for one flag, the later counts.
    )
    return numba | {"TF_XLA_FLAGS": " ".join(flags)}


def prune(config: Config) -> None:
    """Delete the folders from before the previous period, whose trainers may still run."""
    discard_all(config, keep=(str(_period()), str(_period() - 1)))


def discard(folder: Path) -> None:
    """Delete a folder, if it is there."""
    shutil.rmtree(folder, ignore_errors=True)


def discard_all(config: Config, keep: Collection[str] = ()) -> None:
    """Delete the folders of every runtime, except in the periods that are named in `keep`."""
    for folder in _root(config).glob("[0-9]*"):
        if folder.name not in keep:
            discard(folder)


def _has_room(folder: Path) -> bool:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        return os.access(folder, os.W_OK) and shutil.disk_usage(folder).free > _ROOM
    except OSError:
        return False


def _root(config: Config) -> Path:
    return config.folder / "compiled"


def _period() -> int:
    return int(time.time() // _SECONDS_A_PERIOD)
