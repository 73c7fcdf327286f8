"""The decorator that compiles a kernel with Numba, and caches its code."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba
from filelock import FileLock
from numba.core import caching, config


def kernel(function: Callable[..., Any]) -> Any:
    """Compile a function that Python calls, and cache its code if a folder is set for that.

    Its closure is in the cache's key, and so must hold only numbers and text.
    """
    dispatcher = numba.njit(function, nogil=True, error_model="numpy")
    if config.CACHE_DIR:
        dispatcher._cache = _SharedCache(function)
    return dispatcher


class _SharedCache(caching.FunctionCache):
    """Numba's cache, made safe for trainers that compile at the same time.

    Without the lock, two of them could give one file name to different code.
    """

    def save_overload(self, *arguments: Any) -> None:
        with suppress(OSError), FileLock(Path(self.cache_path, "lock")):
            super().save_overload(*arguments)
