import gc
import os
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

import pytest
from hypothesis import settings

from tests.isolation import isolate

gc.set_threshold(100_000)  # Tracing makes millions of objects, which each collection would walk.
isolate()

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")

# The same tests run in several environments, each with one backend. See the Makefile.
BACKEND = os.environ.setdefault("KERAS_BACKEND", "tensorflow")
# Most tests compile a step and run it a few times. Acceptance tests use XLA as users do.
_QUICK_TO_COMPILE = "--xla_backend_optimization_level=0 --xla_llvm_disable_expensive_passes=true"
_PINS = (Path(__file__).parents[1] / "constraints.txt").read_text().split()
if BACKEND == "jax" and f"jaxlib=={metadata.version('jaxlib')}" in _PINS:
    _QUICK_TO_COMPILE += " --xla_cpu_use_fusion_emitters=false"  # Newer versions refuse this flag.
os.environ.setdefault("XLA_FLAGS", _QUICK_TO_COMPILE)
OTHERS = {"tensorflow", "jax", "torch"} - {BACKEND}
collect_ignore_glob = [glob for x in OTHERS for glob in (f"*_on_{x}.py", f"*/runtimes/{x}")]
if BACKEND == "tensorflow":
    import tensorflow as tf

    # Two replicas, which must be made before TensorFlow's first op.
    replicas = [tf.config.LogicalDeviceConfiguration()] * 2
    tf.config.set_logical_device_configuration(tf.config.list_physical_devices("CPU")[0], replicas)
elif BACKEND == "jax":
    os.environ["JAX_COMPILATION_CACHE_DIR"] = os.environ["TEST_COMPILED_CODE"] + "/in-process"
    os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
    if find_spec("fastapi"):
        import jax

        jax.config.update("jax_num_cpu_devices", 4)
pytest.register_assert_rewrite("tests.api", "tests.storage", "tests.plugin.kit")
pytest_plugins = ["tests.service_fixtures"] if find_spec("fastapi") else []
