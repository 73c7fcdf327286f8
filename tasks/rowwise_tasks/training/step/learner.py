"""A model and its optimizers, with the compiled step that trains and scores it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from rowwise.arrays import Array
from rowwise.backends.portable import Tensor
from rowwise.families.architecture import Architecture
from rowwise.settings.layout import OptimizerLayout
from rowwise_tasks.data.batches import Batch
from rowwise_tasks.store.manifest import StepKind
from rowwise_tasks.training.model.parts import Source
from rowwise_tasks.training.model.snapshot import AnySnapshot, Changes, HostCopy, Snapshot
from rowwise_tasks.training.model.variables import Variables
from rowwise_tasks.training.runtime_api.active import runtime
from rowwise_tasks.training.runtime_api.base import Devices
from rowwise_tasks.training.step.computation import Computation
from rowwise_tasks.training.step.device_lookups import DeviceLookups
from rowwise_tasks.training.step.host_lookups import HostLookups
from rowwise_tasks.training.step.objective import Objective
from rowwise_tasks.training.step.train_step import LookupFinder, Step
from rowwise_tasks.training.step.windows import Pipeline

_SORTED_FROM = 1 << 18
"""The floats that a batch looks up. From here, a CPU saves more by a sort than the sort costs."""


class Outcome(NamedTuple):
    loss: float
    """The batch's, before its step."""
    is_applied: bool = True


class AnyLearner(ABC):
    """What the training loop needs of a model. The defaults suit one that takes a step at a time.

    While a step is in flight, call only `submit` and `drain`.
    """

    kind: StepKind = "xla"
    variables: Any
    """With the `devices`, `parts`, `changed`, `optimizers`, `read` and `load*` of `Variables`."""
    _snapshot: Snapshot | None = None

    @property
    def in_flight(self) -> int:
        """The steps that were submitted, and whose outcome has not been given yet."""
        return 0

    @abstractmethod
    def submit(self, batch: Batch) -> list[Outcome]:
        """Begin a step, and give the outcomes of those that have ended."""

    def drain(self) -> list[Outcome]:
        """Wait for the steps in flight."""
        return []

    def train(self, batch: Batch) -> float:
        """Take one step and wait for it. Returns the batch's loss before it."""
        return [*self.submit(batch), *self.drain()][-1].loss

    @abstractmethod
    def score(self, batch: Batch) -> Array:
        """The score of each of the batch's real examples."""

    def changed_rows(self) -> list[Array]:
        """For each stack, a flag for each row that a step has looked up. Clear them in place."""
        return self.variables.changed

    def snapshot(self, changes: Changes | None = None) -> AnySnapshot:
        """The weights and slots as they are now, for another thread. Close one before the next.

        Args:
            changes: The rows that differ from an earlier copy. A device then sends only those.
        """
        if not self.variables.devices.is_host:
            return HostCopy(self.variables, changes)
        self._snapshot = Snapshot(self.variables)
        return self._snapshot

    def _before_changing(self, rows: Callable[[], Sequence[Array]]) -> None:
        """Let a snapshot that is still being read keep these rows of each stack."""
        if self._snapshot and not self._snapshot.set_aside(rows()):
            self._snapshot = None


class Learner(AnyLearner):
    """Trains with the XLA step, a window of batches at a time, on either runtime."""

    def __init__(
        self,
        architecture: Architecture,
        layout: OptimizerLayout,
        initial: Source | None,
        devices: Devices | None = None,
        precision: str = "float32",
        batch_size: int = 0,
    ) -> None:
        """Make the model on `devices`, which by default is the CPU.

        Args:
            initial: The initial weights. Without them, `variables.load` must follow.
            batch_size: That of the batches to come, by which a CPU picks the quicker lookups.
        """
        devices = devices or runtime.device()
        variables = self.variables = Variables.of(architecture, layout, initial, devices)
        objective = Objective(architecture, variables.stacks)
        on_host = devices.is_host and batch_size * architecture.embedded_width >= _SORTED_FROM
        kind = HostLookups if on_host else DeviceLookups
        self._lookups: LookupFinder = kind(variables, objective.readers)
        self.step = Step(variables, Computation(objective, devices, precision), self._lookups)
        loop = self.loop = devices.compile_loop(self.step.train, self.step.state)
        self._score = devices.compile(self.step.score, variables.trainable)

        def run(window: Sequence[Tensor], start: int, stop: int) -> Tensor:
            with variables.lock, runtime.tensorfloat32(precision == "tensorfloat32"):
                return loop(window, start, stop)

        self._pipeline = Pipeline(run, devices)

    @property
    def in_flight(self) -> int:
        return self._pipeline.in_flight

    def submit(self, batch: Batch) -> list[Outcome]:
        self._lookups.note_step(ids := self._lookups.prepare(batch))
        if not self._pipeline.add((batch.numeric, batch.labels, batch.loss_weights, *ids)):
            return []
        self._launch()
        return list(map(Outcome, self._pipeline.collect()))

    def drain(self) -> list[Outcome]:
        if self._pipeline.waiting:
            self._launch()
        return list(map(Outcome, self._pipeline.collect(windows_left=0)))

    def score(self, batch: Batch) -> Array:
        return np.asarray(self._score(batch.numeric, *self._lookups.prepare(batch)))[: batch.size]

    def changed_rows(self) -> list[Array]:
        self._lookups.update_marks()
        return self.variables.changed

    def _launch(self) -> None:
        def rows() -> list[Array]:
            each = [self._lookups.rows_of(ids) for _, _, _, *ids in self._pipeline.waiting]
            return list(map(np.concatenate, zip(*each, strict=True)))

        self._before_changing(rows)
        self._pipeline.launch()
