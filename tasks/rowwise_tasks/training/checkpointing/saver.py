"""Writes a run's checkpoints on a thread of their own, each as a full copy or as a delta."""

import math
import time
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from typing import Any

import numpy as np

from rowwise.arrays import Array
from rowwise_tasks.store import deltas, digests, packs
from rowwise_tasks.store.deltas import Changes
from rowwise_tasks.store.manifest import Manifest, RunState
from rowwise_tasks.store.report import Report
from rowwise_tasks.training.journal import Journal
from rowwise_tasks.training.model.snapshot import AnySnapshot, Wanted
from rowwise_tasks.training.start import Start

LARGEST_DELTA = 0.5
"""The largest delta, as a fraction of a full copy.

A restore reads both, and must not take twice as long as reading one.
"""


class NotFinite(Exception):
    """A loss, metric, weight or slot became NaN or infinite."""

    def __init__(self, what: str, value: float, step: int) -> None:
        became = "NaN" if math.isnan(value) else "infinite (on its way to NaN)"
        super().__init__(f"{what} became {became} at step {step}.")


class Saver:
    """Writes a run's checkpoints in the background, one at a time.

    An error in writing one is raised by the next call to `begin`, `check` or `wait`.
    """

    def __init__(self, start: Start, journal: Journal) -> None:
        self.saved = start.checkpoint
        """The newest checkpoint that is committed."""
        self._start, self._learner, self._journal = start, start.learner, journal
        version = self.saved.digest_version if self.saved else max(digests.VERSIONS)
        self._digest = digests.VERSIONS[version]()
        self._thread = ThreadPoolExecutor(1, "checkpoint")
        self._writing: Future[None] | None = None
        self._snapshot: AnySnapshot | None = None
        self._begun_at = time.monotonic()

    def begin(self, state: RunState, report: Report | None = None) -> None:
        """Start writing this step's checkpoint, with any report, once the previous one is done."""
        self.wait()
        self._snapshot, self._begun_at = None, time.monotonic()
        state, saved = state.model_copy(deep=True), self.saved
        if saved and saved.state.iterations == state.iterations:
            if saved.state != state:  # An evaluation came after it. The arrays are the same.
                newer = {"state": state, "report": report or saved.report, "best": None}
                self._commit(saved.model_copy(update=newer))
            return
        changed, changes, parts = self._learner.changed_rows(), None, self._learner.variables.parts
        if saved and self._delta_bytes(changed) <= LARGEST_DELTA * saved.variables.size:
            rows = {
                name: np.flatnonzero(changed[part.stack_index][part.rows]).astype(np.int32)
                for name, part in parts.items()
                if part.stack_index is not None
            }
            changes = Changes.of(rows, {name: parts[name].shape for name in rows}, self._digest)
        else:
            for flags in changed:
                flags[:] = False
        wanted = Wanted(changes.read if changes else {}, self._start.scratch)
        self._snapshot = self._learner.snapshot(wanted)
        self._begun_at = time.monotonic()  # Copying from a device is not training time.
        self._writing = self._thread.submit(self._write, state, report, self._snapshot, changes)

    @property
    def seconds_unsaved(self) -> float:
        """The seconds of training since the last checkpoint began, not counting waits for it."""
        waited = self._snapshot.seconds_waited if self._snapshot else 0.0
        return time.monotonic() - self._begun_at - waited

    @property
    def is_writing(self) -> bool:
        """Whether a checkpoint is being written."""
        return self._writing is not None and not self._writing.done()

    def check(self) -> None:
        """Raise the error of a write that has failed, without waiting for one that is running."""
        if not self.is_writing:
            self.wait()

    def wait(self) -> None:
        """Wait for the current write, and raise its error if it failed."""
        writing, self._writing = self._writing, None
        if writing:
            writing.result()

    def close(self) -> None:
        """Wait for the writer's thread to end."""
        self._thread.shutdown()

    def _delta_bytes(self, changed: list[Array]) -> int:
        """Return the size of a delta that holds these rows, and all the dense variables."""
        floats = 0
        for part in self._learner.variables.parts.values():
            if part.stack_index is None:
                floats += math.prod(part.shape)
            else:
                rows = np.count_nonzero(changed[part.stack_index][part.rows])
                floats += int(rows) * (math.prod(part.shape[1:]) + 1)  # With the row's number.
        return 4 * floats

    def _write(
        self, state: RunState, report: Report | None, snapshot: AnySnapshot, changes: Changes | None
    ) -> None:
        database, lease, saved = self._journal.database, self._journal.lease, self.saved
        stored: dict[str, Any] = {}
        with closing(snapshot):
            parts = self._learner.variables.parts
            arrays = {
                name: packs.Pieces(p.dtype, p.shape, _finite(snapshot, name, state))
                for name, p in parts.items()
            }
            if saved is None or changes is None:
                stored["variables"] = packs.write(database, lease, arrays, self._digest)
            else:
                base = saved.base_iterations
                stored["variables"] = saved.variables
                stored["delta"] = deltas.write(database, lease, arrays, changes, self._digest, base)
        if saved:
            stored |= saved.fixed_packs
        else:
            stored["encoder"] = packs.write_whole(database, lease, self._start.encoder.to_arrays())
            if (catalog := self._start.catalog).items:
                stored["catalog"] = packs.write_whole(database, lease, catalog.to_arrays())
            for name, trees in self._start.trees._asdict().items() if self._start.trees else ():
                stored[name] = trees and packs.write_whole(database, lease, trees.to_arrays())
        stored |= {"files": self._start.files, "made_with": self._start.made_with}
        stored |= {"step": self._learner.kind, "digest_version": self._digest.version}
        self._commit(Manifest(state=state, report=report, **stored))

    def _commit(self, manifest: Manifest) -> None:
        if self.saved and self.saved.state.iterations == manifest.state.iterations:
            how = "now with its evaluation"
        elif manifest.delta:
            how = f"as the rows changed since step {manifest.base_iterations}"
        else:
            how = "as a full copy"
        self._journal.commit(manifest, self._start.spec.training.keep_checkpoints, how)
        self.saved = manifest


def _finite(snapshot: AnySnapshot, name: str, state: RunState) -> Iterator[Array]:
    """Yield a part's slices, and raise `NotFinite` at any value that is NaN or infinite.

    A step's loss is computed before its update, so a finite loss does not vouch for the weights.
    """
    for piece in snapshot.slices(name):
        if not np.isfinite(piece).all():
            value = float(np.ravel(piece)[np.argmin(np.isfinite(piece))])
            raise NotFinite(name, value, state.iterations)
        yield piece
