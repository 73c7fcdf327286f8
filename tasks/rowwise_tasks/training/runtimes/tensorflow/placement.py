"""Opens the TensorFlow devices or the cluster that a job asks for, and picks their learner."""

import os
from collections.abc import Callable, Iterable
from contextlib import closing
from functools import cached_property

import tensorflow as tf

from rowwise.families.architecture import Architecture
from rowwise.settings.layout import OptimizerLayout
from rowwise_tasks.data.batches import Batch
from rowwise_tasks.spec.job import Tpu
from rowwise_tasks.store.manifest import StepKind
from rowwise_tasks.training import placement
from rowwise_tasks.training.model.parts import Source
from rowwise_tasks.training.runtimes.tensorflow import strategies
from rowwise_tasks.training.runtimes.tensorflow.devices import NamedDevice, OneDevice, Replicas
from rowwise_tasks.training.runtimes.tensorflow.kernels import learner as kernels
from rowwise_tasks.training.runtimes.tensorflow.parameter_servers.asynchronous import ClusterLearner
from rowwise_tasks.training.runtimes.tensorflow.parameter_servers.cluster import (
    Cluster,
    explaining_lost_nodes,
)
from rowwise_tasks.training.runtimes.tensorflow.parameter_servers.nodes import LocalNodes
from rowwise_tasks.training.runtimes.tensorflow.replicas import ReplicatedLearner
from rowwise_tasks.training.step.learner import AnyLearner
from rowwise_tasks.validation import accelerators
from rowwise_tasks.worker.hardware import Hardware

_LEASES_TO_ANSWER = 4
_LEAST_SECONDS_TO_ANSWER = 60


class Placement(placement.Placement):
    """A job's devices on TensorFlow: one device, replicas, a TPU or a cluster."""

    def open_devices(self) -> NamedDevice:
        accelerator, strategy = self.spec.accelerator, self.spec.distribution.strategy
        if accelerator == "tpu":
            cores = Replicas(strategies.tpu_strategy(), accelerator)
            self.require_topology(cores.strategy.extended.num_hosts, cores.count)
            if not strategies.sparse_cores(cores.strategy):
                self.do_without_sparsecore("This worker's TPU has no SparseCore")
            return cores
        strategies.require(accelerator)
        if strategy == "parameter_server":
            strategies.share_gpus()
            return OneDevice("cpu")  # The cluster's workers compute, and the trainer does not.
        if strategy == "mirrored":
            asked = accelerators.devices_asked(self.spec)
            replicas = Replicas(strategies.mirrored_strategy(accelerator, asked), accelerator)
            self.require_devices(replicas.count)
            return replicas
        if accelerator == "gpu" and "deterministic_ops=false" not in os.environ.get(
            "XLA_FLAGS", ""
        ):
            # Replicas rely on XLA's own flag alone. Under this one, their scatters would copy each
            # table to the host and back, though their rows are distinct and need no order.
            tf.config.experimental.enable_op_determinism()
        return OneDevice(accelerator)

    def uses_sparsecore(self, architecture: Architecture) -> bool:
        if not accelerators.wants_sparsecore(self.spec, architecture):
            return False
        return bool(strategies.sparse_cores(strategies.tpu_strategy()))

    def make_learner(
        self,
        architecture: Architecture,
        layout: OptimizerLayout,
        initial: Source | None,
        kind: StepKind | None,
        sample: Iterable[Batch],
    ) -> AnyLearner:
        spec, devices, precision = self.spec, self.devices, self.precision
        if spec.distribution.strategy == "parameter_server":
            staleness = spec.distribution.staleness
            return ClusterLearner(
                architecture, layout, initial, self._cluster, staleness, precision
            )
        if isinstance(devices, Replicas) and self.uses_sparsecore(architecture):
            # It needs keras-rs, which only the `tpu` extra brings.
            from rowwise_tasks.training.runtimes.tensorflow.sparsecore import learner as cores

            self.description = f"{devices.count} × TPU, with SparseCore"
            settings = spec.embedding.tpu or Tpu()
            return cores.SparseCoreLearner(
                architecture, layout, initial, devices, settings, sample, precision
            )
        if isinstance(devices, Replicas):
            return ReplicatedLearner(architecture, layout, initial, devices, precision)
        # An override may have changed what the checkpoint's kind needs.
        if devices.is_host and precision == "float32" and kernels.allows(architecture, layout):
            kind = kind or kernels.fastest_step(architecture, layout, spec.training.batch_size)
            if kind != "xla":
                return kernels.KernelLearner(architecture, layout, initial)
        return super().make_learner(architecture, layout, initial, kind, sample)

    @cached_property
    def _cluster(self) -> Cluster:
        """The configured cluster, or else local nodes that are started for this attempt."""
        accelerator, asked = self.spec.accelerator, self.spec.distribution
        spec = self.config.cluster
        tend: Callable[[], None] = lambda: None  # noqa: E731
        if spec is None:
            count = len(tf.config.list_physical_devices(accelerator.upper()))
            workers = [Hardware(accelerator, index % count) for index in range(asked.local_workers)]
            nodes = LocalNodes(self.config, workers, asked.servers or 1)
            spec, tend = self.resources.enter_context(closing(nodes)).spec, nodes.tend
        counts = {"workers": len(spec.worker), "servers": len(spec.ps)}
        for field, count in counts.items():
            if getattr(asked, field) not in (None, count):
                self.warn(f"distribution.{field} has no effect: this worker's cluster has {count}.")
        computing = f"{counts['workers']} × {accelerator.upper()} worker"
        self.description = f"{computing} and {counts['servers']} × parameter server"
        self.resources.enter_context(explaining_lost_nodes())
        timeout = max(_LEAST_SECONDS_TO_ANSWER, _LEASES_TO_ANSWER * self.config.lease_seconds)
        cluster = Cluster(spec, accelerator, timeout, tend, self.progress)
        return self.resources.enter_context(closing(cluster))
