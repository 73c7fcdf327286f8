"""Turns on the caches in which XLA and Numba keep compiled code for later processes."""

import hashlib
import itertools
import json
import os
from pathlib import Path

from tensorflow.python.framework import ops

_FIRST_NUMBER = 10**12
"""It is far above any number that TensorFlow's own counter reaches."""


def enable(folder: Path) -> None:
    """Cache compiled code in a folder. XLA's is cached only for a CPU."""
    # TensorFlow ends each function's name with the next value of a counter, and the names are in
    # the cache's key. That counter also counts eager tensors, whose number differs between a new
    # job and a restored one. So the names get a counter of their own.
    ops.uid = itertools.count(_FIRST_NUMBER).__next__
    quoted = json.dumps(str(folder / "xla"), ensure_ascii=False)
    flags = (
        f"--tf_xla_persistent_cache_directory={quoted}",
        "--tf_xla_persistent_cache_device_types=XLA_CPU_JIT",
        os.environ.get("TF_XLA_FLAGS", ""),  # Of two values for one flag, the later counts.
    )
    os.environ["TF_XLA_FLAGS"] = " ".join(flags)
    # Numba notices a change to a kernel's own file, but not to the files that it calls into.
    sources = sorted(Path(__file__).with_name("kernels").glob("*.py"))
    release = hashlib.sha256(b"".join(map(Path.read_bytes, sources))).hexdigest()[:16]
    os.environ["NUMBA_CACHE_DIR"] = str(folder / f"numba-{release}")
