"""The learner that runs the Numba kernels, and the choice between them and the XLA step."""

from importlib.util import find_spec

from rowwise.arrays import Array
from rowwise.families.architecture import Architecture
from rowwise.settings.layout import OptimizerLayout
from rowwise_tasks.data.batches import Batch
from rowwise_tasks.store.manifest import StepKind
from rowwise_tasks.training.model.parts import Source
from rowwise_tasks.training.model.variables import Variables
from rowwise_tasks.training.runtimes.tensorflow.devices import OneDevice
from rowwise_tasks.training.step.learner import AnyLearner, Outcome
from rowwise_tasks.training.step.objective import Objective

_MIN_KERNEL_FLOATS = 1 << 18
"""The fewest floats that a batch must look up for the kernels to be worth their extra calls."""


def allows(architecture: Architecture, layout: OptimizerLayout) -> bool:
    """Return whether the kernels can train this model here."""
    owners = [layout.optimizers[layout.owners[v.path]] for v in architecture.table_variables()]
    is_local = all(owner.local_to_row and not owner.walks_table for owner in owners)
    needs_more = architecture.task.ranks_items or architecture.has_masks
    return is_local and not needs_more and find_spec("numba") is not None


def fastest_step(architecture: Architecture, layout: OptimizerLayout, batch_size: int) -> StepKind:
    """Return the kind of step that should be fastest for this model and batch size."""
    floats = batch_size * architecture.embedded_width
    return "kernels" if floats >= _MIN_KERNEL_FLOATS and allows(architecture, layout) else "xla"


class KernelLearner(AnyLearner):
    """Takes one step at a time on a CPU, with the tables read and written by Numba."""

    kind = "kernels"

    def __init__(
        self, architecture: Architecture, layout: OptimizerLayout, initial: Source | None
    ) -> None:
        # Numba is loaded only for a job that uses it.
        from rowwise_tasks.training.runtimes.tensorflow.kernels.step import KernelStep

        self.variables = Variables.of(architecture, layout, initial, OneDevice("cpu"))
        objective = Objective(architecture, self.variables.stacks, is_large=True)
        self.step = KernelStep(self.variables, objective)

    def submit(self, batch: Batch) -> list[Outcome]:
        lookups = self.step.prepare(batch)
        self._before_changing(lambda: [each.ids for each in lookups])
        return [Outcome(self.step.train(batch, lookups))]

    def score(self, batch: Batch) -> Array:
        return self.step.score(batch)[: batch.size]
