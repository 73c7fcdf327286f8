"""Finds TensorFlow's devices, and makes the strategies that join several of them."""

from contextlib import suppress
from functools import cache
from typing import Any

import tensorflow as tf

from rowwise_tasks.errors import Absent, Refusal
from rowwise_tasks.worker import backends
from rowwise_tasks.worker.hardware import remote_tpu


def require(accelerator: str) -> None:
    """Raise `Absent` if there is no such device. TensorFlow would silently use the CPU."""
    is_remote = accelerator == "tpu" and remote_tpu()
    if not is_remote and not tf.config.list_physical_devices(accelerator.upper()):
        raise Absent(backends.no_device("tensorflow", accelerator))


def share_gpus() -> None:
    """Take GPU memory only as it is needed, in a process that shares its GPUs with others.

    An operator's `TF_FORCE_GPU_ALLOW_GROWTH` overrides this.
    """
    for gpu in tf.config.list_physical_devices("GPU"):
        tf.config.experimental.set_memory_growth(gpu, True)


@cache
def tpu_strategy() -> Any:
    """Connect to the TPU and initialize it, once, and return its strategy."""
    require("tpu")
    try:
        resolver = tf.distribute.cluster_resolver.TPUClusterResolver(remote_tpu() or "local")
        tf.config.experimental_connect_to_cluster(resolver)
        tf.tpu.experimental.initialize_tpu_system(resolver)
    except (ValueError, RuntimeError, tf.errors.OpError) as error:
        raise Refusal(f"The TPU cannot be used: {' '.join(str(error).split())[:500]}") from None
    return tf.distribute.TPUStrategy(resolver)


def sparse_cores(strategy: Any) -> int:
    """Return the number of SparseCores, which is 0 on a TPU before v5p, and on v5e."""
    feature = strategy.extended.tpu_hardware_feature
    if feature.embedding_feature != tf.tpu.experimental.HardwareFeature.EmbeddingFeature.V2:
        return 0
    # TensorFlow assumes 4 where the TPU does not say.
    return strategy.num_replicas_in_sync * (feature.num_embedding_devices_per_chip or 4)


def mirrored_strategy(accelerator: str, replicas: int | None) -> Any:
    """Return a strategy over at most `replicas` devices, or over all of them.

    To divide a CPU, call it before TensorFlow's first op.
    """
    kind = accelerator.upper()
    if accelerator == "cpu" and replicas:
        with suppress(RuntimeError):  # It is too late. There may be enough all the same.
            parts = [tf.config.LogicalDeviceConfiguration()] * replicas
            tf.config.set_logical_device_configuration(
                tf.config.list_physical_devices(kind)[0], parts
            )
    devices = tf.config.list_logical_devices(kind)
    # GPUs sum through NCCL. Within one CPU's memory, a plain sum will do.
    summing = tf.distribute.ReductionToOneDevice() if accelerator == "cpu" else None
    return tf.distribute.MirroredStrategy([device.name for device in devices[:replicas]], summing)
