"""Where an attempt runs: the devices that its spec asks for, and the learner that suits them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from importlib import import_module

from rowwise.families.architecture import Architecture
from rowwise.settings.layout import OptimizerLayout
from rowwise_tasks.config import Config
from rowwise_tasks.data.batches import Batch
from rowwise_tasks.data.progress import Progress
from rowwise_tasks.errors import Refusal
from rowwise_tasks.spec.job import JobSpec
from rowwise_tasks.store.manifest import StepKind
from rowwise_tasks.training.model.parts import Source
from rowwise_tasks.training.runtime_api.active import PACKAGE, runtime
from rowwise_tasks.training.runtime_api.base import Devices
from rowwise_tasks.training.step.learner import AnyLearner, Learner
from rowwise_tasks.validation import accelerators, device_memory, memory
from rowwise_tasks.worker import backends


class Placement(ABC):
    """A job's open devices. Each runtime has a subclass, in its own `placement.py`.

    Attributes:
        description: The devices in words, as the job shows them.
        precision: The spec's precision, or `float32` if the devices lack its TensorFloat-32.
    """

    def __init__(
        self,
        spec: JobSpec,
        config: Config,
        warn: Callable[[str], None],
        progress: Progress,
        resources: ExitStack,
    ) -> None:
        self.spec, self.config, self.resources = spec, config, resources
        self.warn, self.progress = warn, progress
        self.precision = accelerators.precision_of(spec)
        self.devices = self.open_devices()
        accelerator = self.devices.accelerator
        self._described = runtime.list_devices(accelerator)[: self.devices.count]
        # TensorFlow tells neither a TPU's model nor its memory.
        is_known = accelerator != "cpu" and self._described[0]["memory_bytes"]
        model = f" ({self._described[0]['description']})" if is_known else ""
        sharded = ", sharded" * (self.devices.shards > 1)
        self.description = f"{self.devices.count} × {accelerator.upper()}{model}{sharded}"
        self._need: device_memory.Need | None = None

    @abstractmethod
    def open_devices(self) -> Devices:
        """Open the devices that the spec asks for, or refuse. It never falls back to others."""

    def uses_sparsecore(self, architecture: Architecture) -> bool:
        """Return whether this model's tables go on a TPU's SparseCores."""
        return False

    def require_memory(
        self, architecture: Architecture, layout: OptimizerLayout, ids_per_bag: float
    ) -> None:
        """Refuse a model that does not fit in the memory of the host or of the devices.

        `ids_per_bag` is the mean bag size of the feature with the largest bags.
        """
        spec, cluster = self.spec, self.config.cluster
        needed = memory.job_bytes(spec, architecture, layout, cluster, is_local=not cluster)
        for fault in memory.memory_faults(spec, architecture, needed, self.config.memory_limit):
            raise Refusal(fault.detail)
        if self.devices.accelerator != "cpu":
            on_cores = self.uses_sparsecore(architecture)
            self._need = device_memory.Need(
                spec, architecture, layout, self._described, on_cores, ids_per_bag
            )
            if not self._need.fits:
                raise Refusal(f"The job does not fit this worker. {self._need.explain()}")

    def make_learner(
        self,
        architecture: Architecture,
        layout: OptimizerLayout,
        initial: Source | None,
        kind: StepKind | None,
        sample: Iterable[Batch],
    ) -> AnyLearner:
        """Make the model, with the learner that suits these devices.

        Args:
            architecture: The model's family, task and shapes.
            layout: Its optimizers.
            initial: The initial weights, or None if a checkpoint will be loaded.
            kind: That checkpoint's kind of step.
            sample: Some of the job's batches. Only SparseCore reads them.
        """
        batch_size = self.spec.training.batch_size
        return Learner(architecture, layout, initial, self.devices, self.precision, batch_size)

    def require_devices(self, available: int) -> None:
        """Refuse a job that asks for more devices than are available."""
        if available < (asked := accelerators.devices_asked(self.spec) or 1):
            what = "shards" if self.spec.distribution.strategy == "sharded" else "replicas"
            raise Refusal(
                f"distribution.workers asks for {asked} {what}, and this worker has {available} "
                f"{self.spec.accelerator.upper()}. Lower it, or remove it to use them all."
            )

    def require_topology(self, hosts: int, cores: int) -> None:
        """Refuse a job whose `embedding.tpu` describes a different TPU from this one."""
        for field, count in {"num_hosts": hosts, "num_tensor_cores": cores}.items():
            if (asked := getattr(self.spec.embedding.tpu, field, None)) not in (None, count):
                raise Refusal(
                    f"embedding.tpu.{field} is {asked}, and this worker's TPU has {count}. "
                    "Correct it, or remove it."
                )

    def do_without_sparsecore(self, why: str) -> None:
        """Refuse a job that insists on SparseCore, and warn of the settings that go unused."""
        if self.spec.embedding.placement == "sparsecore":
            raise Refusal(f"{why}. Set embedding.placement to 'default_device' or 'auto'.")
        for field in accelerators.sparsecore_settings(self.spec):
            self.warn(f"{why}, so embedding.tpu.{field} has no effect.")

    def out_of_memory(self, error: Exception) -> Refusal:
        """Return the error that tells the user how much memory the job needs, and what is free."""
        details = " ".join(str(error).split())[:300]
        free = self.devices.accelerator != "cpu" and device_memory.smallest_memory(self._described)
        has = f"It has {memory.format_bytes(free)} free for a job." if free else ""
        sizes = self._need.explain() if self._need else has
        device = self.spec.accelerator.upper()
        return Refusal(f"The {device} ran out of memory. {sizes} The runtime said: {details}")


def placement_class() -> type[Placement]:
    """Return the active runtime's subclass of `Placement`."""
    return import_module(f"{PACKAGE}.placement").Placement


@contextmanager
def opened(
    spec: JobSpec, config: Config, warn: Callable[[str], None], progress: Progress
) -> Iterator[Placement]:
    """Open a job's devices for the block. Any processes that they need end with it."""
    backends.require(spec, runtime.name)
    with ExitStack() as resources:
        place = placement_class()(spec, config, warn, progress, resources)
        try:
            yield place
        except Exception as error:
            # Another attempt would run out again. The host's memory, though, may come free.
            if spec.accelerator != "cpu" and runtime.is_out_of_memory(error):
                raise place.out_of_memory(error) from None
            raise
