"""Reads a job's data files for an attempt."""

from rowwise.encoding.encoder import Encoder
from rowwise_tasks.config import Config
from rowwise_tasks.data import encoding, fit_encoder, splits
from rowwise_tasks.data.cache import Cache
from rowwise_tasks.data.order import RowOrder
from rowwise_tasks.data.progress import Progress
from rowwise_tasks.data.sources import Sources
from rowwise_tasks.spec.job import JobSpec
from rowwise_tasks.store.database import Database

_PUT_IT_BACK = (
    "which holds a position in its rows. Put the file back and restore this job, or submit a new "
    "one."
)


class JobData:
    """A job's parsed rows, and the order in which it trains on them.

    Attributes:
        files: The SHA-256 of each source under the data roots.
        rows: The training, validation and test rows, not yet encoded.
        order: The shuffle of the training rows.
    """

    def __init__(
        self,
        spec: JobSpec,
        database: Database,
        config: Config,
        progress: Progress,
        saved_files: dict[str, str],
    ) -> None:
        """Parse the files, and refuse any whose hash is not the one in `saved_files`."""
        self._spec, self._progress = spec, progress
        self._cache, sources = Cache(config.folder), Sources(database, config)
        self.files = splits.hashes(sources, spec, progress)
        splits.require_unchanged(self.files, saved_files, _PUT_IT_BACK)
        self.rows = splits.load(sources, self._cache, spec, self.files, progress)
        self.order = RowOrder(len(self.rows.train), spec.training.batch_size, spec.training.seed)

    @property
    def planned_steps(self) -> int:
        """The job's length in steps if no gradient is dropped. Schedules are based on it."""
        return self._spec.training.total_steps(max(1, self.order.steps_per_epoch))

    def fit(self, parent: Encoder | None) -> Encoder:
        """Return the encoder of the training rows, which in a warm start grows the parent's."""
        if parent:
            return fit_encoder.fit(self._spec, self.rows, self._progress, parent)
        return fit_encoder.cached(self._cache, self._spec, self.rows, self._progress)

    def encode(self, encoder: Encoder) -> encoding.Encoded:
        """Return each split's examples, from the cache if they are there."""
        return encoding.encode(self._cache, self._spec, self.rows, encoder, self._progress)
