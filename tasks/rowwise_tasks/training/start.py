"""The state from which an attempt starts training."""

from dataclasses import dataclass

from rowwise.encoding.encoder import Encoder
from rowwise.inference.catalog import Catalog
from rowwise_tasks.data import encoding
from rowwise_tasks.data.order import RowOrder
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
    """It is empty in a resumed run, unless the metrics need it."""
    learner: AnyLearner
    examples: encoding.Encoded
    validation: HeldOut
    test: HeldOut
    order: RowOrder
    state: RunState
    checkpoint: Manifest | None
    files: dict[str, str]
    made_with: dict[str, str]
    notes: list[str]
    """What reading the files passed over or guessed."""

    @property
    def total_steps(self) -> int:
        """It falls with each gradient that is dropped, if epochs end the job."""
        return self.spec.training.total_steps(self.state.steps_per_epoch, self.state.stale_count)
