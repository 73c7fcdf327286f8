"""A model and its optimizers, with the compiled step that trains and scores it."""

from typing import Any

from rowwise.models.numbers import Array
from rowwise.settings.models import Architecture
from rowwise.settings.stacks import Layout
from rowwise_tasks.data.batches import Batch
from rowwise_tasks.store.manifest import StepKind
from rowwise_tasks.training.kernels.mlp_step import MlpStep
from rowwise_tasks.training.kernels.step import KernelStep
from rowwise_tasks.training.objective import Objective
from rowwise_tasks.training.snapshot import HostCopy, Snapshot
from rowwise_tasks.training.variables import Fill, Variables
from rowwise_tasks.training.xla_step import XlaStep

_STEPS = {"xla": XlaStep, "kernels": KernelStep, "mlp": MlpStep}
_KERNELS_FROM = 1 << 18
"""The floats that a batch looks up. Below this, the kernels cost more calls than they save."""
_MLP_FROM = 1 << 27
"""The first layer's multiplications a batch. Below this, its kernels gain nothing over XLA's."""


def allows_kernels(architecture: Architecture, layout: Layout) -> bool:
    owners = [layout.optimizers[layout.owners[v.path]] for v in architecture.table_variables()]
    return all(owner.local_to_row and not owner.walks_table for owner in owners)


def fastest_step(architecture: Architecture, layout: Layout, batch_size: int) -> StepKind:
    floats = batch_size * architecture.embedded_width
    if floats < _KERNELS_FROM or not allows_kernels(architecture, layout):
        return "xla"
    _, units = architecture.dense_shapes().get("dense/hidden_0/kernel", (0, 0))
    return "mlp" if floats * units >= _MLP_FROM and MlpStep.suits(architecture) else "kernels"


class Learner:
    def __init__(
        self,
        architecture: Architecture,
        layout: Layout,
        fill: Fill | None,
        kind: StepKind,
        on_host: bool = True,
    ) -> None:
        self.kind, self.variables = kind, Variables(architecture, layout, fill, on_host)
        objective = Objective(architecture, self.variables, is_large=kind != "xla")
        self.step: Any = _STEPS[kind](self.variables, objective)
        self._snapshot: Snapshot | None = None

    def train(self, batch: Batch) -> float:
        """Take one step, and return the batch's loss before it."""
        found = self.step.prepare(batch)
        if self._snapshot and not self._snapshot.set_aside([each.rows for each in found]):
            self._snapshot = None
        return self.step.train(batch, found)

    def score(self, batch: Batch) -> Array:
        return self.step.score(batch)[: batch.size]

    def snapshot(self) -> Snapshot | HostCopy:
        """The weights and slots as they are now, for another thread. Close one before the next."""
        if not self.variables.on_host:
            return HostCopy(self.variables)
        self._snapshot = Snapshot(self.variables)
        return self._snapshot
