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
from rowwise_tasks.training.model.snapshot import (
    EVERYTHING,
    AnySnapshot,
    HostCopy,
    Snapshot,
    Wanted,
)
from rowwise_tasks.training.model.variables import Variables
from rowwise_tasks.training.runtime_api.active import runtime
from rowwise_tasks.training.runtime_api.base import Devices
from rowwise_tasks.training.step.computation import Computation
from rowwise_tasks.training.step.device_lookups import DeviceLookups
from rowwise_tasks.training.step.host_lookups import HostLookups
from rowwise_tasks.training.step.objective import Objective
from rowwise_tasks.training.step.train_step import LookupFinder, Step
from rowwise_tasks.training.step.windows import Pipeline

_MIN_FLOATS_TO_SORT = 1 << 18
"""The fewest floats that a batch must look up for sorting its ids to pay off on a CPU."""


class Outcome(NamedTuple):
    """The result of one step."""

    loss: float
    """The batch's loss, before the update."""
    is_applied: bool = True
    """False if the gradient was dropped as stale."""


class AnyLearner(ABC):
    """The interface through which the training loop drives a model.

    The defaults suit a learner that takes one step at a time. While a step is in flight, call only
    `submit` and `drain`.
    """

    kind: StepKind = "xla"
    variables: Any
    """The model's `Variables`, or an object that stands in for them.

    It needs their `devices`, `parts`, `changed`, `optimizers`, `read` and `load*`.
    """
    _snapshot: Snapshot | None = None

    @property
    def in_flight(self) -> int:
        """The number of submitted steps whose outcomes have not been returned yet."""
        return 0

    @abstractmethod
    def submit(self, batch: Batch) -> list[Outcome]:
        """Start a step, and return the outcomes of any steps that have ended."""

    def drain(self) -> list[Outcome]:
        """Wait for the steps in flight, and return their outcomes."""
        return []

    def train(self, batch: Batch) -> float:
        """Take one step, wait for it, and return the batch's loss before it."""
        return [*self.submit(batch), *self.drain()][-1].loss

    @abstractmethod
    def score(self, batch: Batch) -> Array:
        """Return the score of each of the batch's examples, without its padding."""

    def changed_rows(self) -> list[Array]:
        """Return each stack's flags for the rows that steps have looked up.

        The caller clears them in place.
        """
        return self.variables.changed

    def snapshot(self, wanted: Wanted = EVERYTHING) -> AnySnapshot:
        """Return the present weights and slots, for another thread to read.

        Close each snapshot before taking the next.
        """
        if not self.variables.devices.is_host:
            return HostCopy(self.variables, wanted)
        self._snapshot = Snapshot(self.variables, wanted)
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
            architecture: The model's family, task and shapes.
            layout: Its optimizers.
            initial: The initial weights. Without them, `variables.load` must follow.
            devices: Where the variables are kept and the steps run.
            precision: The spec's `training.precision`.
            batch_size: The size of the batches to come, by which a CPU picks the faster lookups.
        """
        devices = devices or runtime.device()
        variables = self.variables = Variables.of(architecture, layout, initial, devices)
        objective = Objective(architecture, variables.stacks)
        on_host = (
            devices.is_host and batch_size * architecture.embedded_width >= _MIN_FLOATS_TO_SORT
        )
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
        if not self._pipeline.add((*batch.by_example, *ids)):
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
            each = [self._lookups.rows_of(ids) for _, _, _, _, *ids in self._pipeline.waiting]
            return list(map(np.concatenate, zip(*each, strict=True)))

        self._before_changing(rows)
        self._pipeline.launch()
