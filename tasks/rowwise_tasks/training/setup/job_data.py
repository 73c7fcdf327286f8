"""Reads a job's data files for an attempt."""

from rowwise.encoding.encoder import Encoder
from rowwise.inference.users import Latest
from rowwise_tasks.config import Config
from rowwise_tasks.data import encoding, fit_encoder, splits
from rowwise_tasks.data.cache import Cache
from rowwise_tasks.data.pretrained import VectorFile
from rowwise_tasks.data.progress import Progress
from rowwise_tasks.data.sources import Sources
from rowwise_tasks.spec.job import JobSpec
from rowwise_tasks.store.database import Database

_PUT_IT_BACK = (
    "which holds a position in its rows. Put the file back and restore this job, or submit a new "
    "one."
)


class JobData:
    """A job's parsed rows, and the files that go with them.

    Attributes:
        files: The SHA-256 of each source under the data roots.
        rows: The training, validation and test rows, not yet encoded.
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
        self._sources, self._scratch = sources, config.folder
        self.files = splits.hashes(sources, spec, progress)
        splits.require_unchanged(self.files, saved_files, _PUT_IT_BACK)
        self.rows = splits.load(sources, self._cache, spec, self.files, progress)

    def fit(self, parent: Encoder | None) -> Encoder:
        """Return the encoder of the training rows, which in a warm start grows the parent's."""
        # A frozen table can learn no id, so it knows just those that have a vector.
        tables, files = self._spec.embedding.tables, self.vector_files()
        fixed = {name: file.known_ids() for name, file in files.items() if tables[name].frozen}
        if parent:
            frozen = (name for name, table in tables.items() if table.frozen)
            fixed = {name: parent.vocabularies[name] for name in frozen} | fixed
        if parent or fixed:
            return fit_encoder.fit(self._spec, self.rows, self._progress, parent, fixed)
        return fit_encoder.cached(self._cache, self._spec, self.rows, self._progress)

    def vector_files(self) -> dict[str, VectorFile]:
        """Return the `initial_vectors` of each table that has some."""
        tables = self._spec.embedding.pretrained
        return {x: VectorFile(self._sources, self._spec, x, self._scratch) for x in tables}

    def encode(self, encoder: Encoder, earlier: Latest | None) -> encoding.Encoded:
        """Return each split's examples, from the cache if they are there."""
        return encoding.encode(self._cache, self._spec, self.rows, encoder, self._progress, earlier)
