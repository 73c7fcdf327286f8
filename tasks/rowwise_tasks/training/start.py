"""The state from which an attempt starts training."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from rowwise.encoding.encoder import Encoder
from rowwise.inference.catalog import Catalog
from rowwise_tasks.data import encoding
from rowwise_tasks.data.batches import Batch
from rowwise_tasks.data.order import RowOrder
from rowwise_tasks.jobs.trained import JobTrees
from rowwise_tasks.spec.job import JobSpec
from rowwise_tasks.store.manifest import Manifest, RunState
from rowwise_tasks.training.evaluation.held_out import HeldOut
from rowwise_tasks.training.step.learner import AnyLearner


@dataclass(frozen=True)
class Start:
    """All that the training loop needs: the data, the model, and the position in the run."""

    spec: JobSpec
    encoder: Encoder
    catalog: Catalog
    """The items and histories. It is empty in a resumed run, unless the step or the metrics need
    it."""
    trees: JobTrees | None
    learner: AnyLearner
    examples: encoding.Encoded
    validation: HeldOut
    test: HeldOut
    order: RowOrder
    state: RunState
    checkpoint: Manifest | None
    """The checkpoint that was loaded, or None at step 0."""
    files: dict[str, str]
    """The SHA-256 of each source under the data roots."""
    made_with: dict[str, str]
    """The versions and hardware on which the result's last bits depend."""
    notes: list[str]
    """Warnings about what was skipped or guessed in reading the files."""
    scratch: Path
    """A folder for temporary files."""
    widen: Callable[[Batch], Batch]
    """Adds to a batch whatever further items its step needs."""

    def batches(self, step: int) -> Iterator[Batch]:
        """Yield the training batches from a step on, without end."""
        return map(self.widen, self.examples.train.shuffled(self.order, step))

    @property
    def planned_steps(self) -> int:
        """The job's length in steps if no gradient is dropped. Schedules are based on it."""
        return self.spec.training.total_steps(self.order.steps_per_epoch)

    @property
    def total_steps(self) -> int:
        """The step at which the job ends.

        If the job's length is set in epochs, each dropped gradient lowers it by one.
        """
        return self.spec.training.total_steps(self.state.steps_per_epoch, self.state.stale_count)
