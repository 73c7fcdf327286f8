"""The environment that pytest and `make chaos` both run in."""

import atexit
import os
from tempfile import TemporaryDirectory


def isolate():
    """Keep this process and its children apart from the machine's own services and devices."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
    # Idle threads must not spin, since other tests need the cores.
    os.environ |= {"OPENBLAS_THREAD_TIMEOUT": "4", "OMP_WAIT_POLICY": "PASSIVE"}
    # Many tests compile the same programs, so they share a cache that lasts for this run.
    compiled = TemporaryDirectory()
    atexit.register(compiled.cleanup)
    os.environ.setdefault("TEST_COMPILED_CODE", compiled.name)
    # No test may look for a TPU, which would ask a cloud's metadata server.
    os.environ |= {"JAX_PLATFORMS": "cpu", "TPU_SKIP_MDS_QUERY": "1", "TPU_LOAD_LIBRARY": "0"}
    os.environ.pop("TPU_NAME", None)
    for name in [name for name in os.environ if name.startswith("ROWWISE_")]:
        del os.environ[name]  # A developer's own service must never receive a test's job.
