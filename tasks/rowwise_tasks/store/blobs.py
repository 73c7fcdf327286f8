"""Stores bytes of any length in SQL, as hashed chunks that each have their own transaction."""

import hashlib
import io
from typing import Any

from sqlalchemy import delete, exists, or_, select, update
from sqlalchemy.orm import Session

from rowwise_tasks.errors import Refusal
from rowwise_tasks.store import jobs
from rowwise_tasks.store.clock import Now
from rowwise_tasks.store.database import Database
from rowwise_tasks.store.jobs import Lease
from rowwise_tasks.store.schema import Blob, CheckpointBlob, Chunk, Dataset, Job, OriginBlob, new_id

CHUNK_SIZE = 4 << 20
_CHUNKS_A_DELETE = 32
_ABANDONED_UPLOAD_SECONDS = 3600


class DamagedBlob(Refusal):
    """A blob or one of its chunks is missing, or does not match its hash."""


class BlobWriter:
    """Writes a new blob. Given a lease, each write fails once that lease is lost."""

    def __init__(self, database: Database, lease: Lease | None = None) -> None:
        self.id = new_id("blob")
        self.size = 0
        self._database, self._lease = database, lease
        self._pending = bytearray()
        self._position = 0

    def write(self, data: bytes | memoryview) -> None:
        """Append bytes, and store each chunk that is full."""
        left = memoryview(data)
        while len(self._pending) + len(left) >= CHUNK_SIZE:
            missing = CHUNK_SIZE - len(self._pending)
            if self._pending:
                self._pending += left[:missing]
            self._store_chunk(self._pending or left[:missing])
            self._pending, left = bytearray(), left[missing:]
        self._pending += left

    def tell(self) -> int:
        """Return the number of bytes written so far."""
        return self.size + len(self._pending)

    def finish(self) -> None:
        """Store the last chunk. An empty blob gets one too."""
        if self._pending or self._position == 0:
            self._store_chunk(self._pending)
            self._pending = bytearray()

    def _store_chunk(self, data: bytearray | memoryview) -> None:
        self.size += len(data)
        sha256 = hashlib.sha256(data).hexdigest()
        with self._database.write() as session:
            if self._lease:
                jobs.hold(session, self._lease)
            self._database.require_disk_space(session, len(data))
            if self._position == 0:
                writer = self._lease._asdict() if self._lease else {}
                session.add(Blob(id=self.id, chunk_size=CHUNK_SIZE, **writer))
            progress = {"size": self.size, "written_at": Now()}
            session.execute(update(Blob).where(Blob.id == self.id).values(progress))
            session.add(Chunk(blob_id=self.id, position=self._position, sha256=sha256, data=data))
        self._position += 1


class BlobReader(io.RawIOBase):
    """A blob as a seekable file. Each chunk is checked against its hash as it is read."""

    def __init__(self, database: Database, blob_id: str) -> None:
        self._database, self._id = database, blob_id
        with database.read() as session:
            blob = session.get(Blob, blob_id)
        if blob is None:
            raise DamagedBlob(f"{blob_id} is missing.")
        self._size, self._chunk_size = blob.size, blob.chunk_size
        self._offset = 0
        self._cached = -1, b""

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._offset = offset + (0, self._offset, self._size)[whence]
        return self._offset

    def readinto(self, buffer: Any) -> int:
        """Fill the whole buffer, unless the blob ends first."""
        target = memoryview(buffer).cast("B")
        count = max(0, min(len(target), self._size - self._offset))
        done = 0
        while done < count:
            position, start = divmod(self._offset + done, self._chunk_size)
            piece = memoryview(self._chunk(position))[start : start + count - done]
            target[done : done + len(piece)] = piece
            done += len(piece)
        self._offset += count
        return count

    def read_at(self, offset: int, buffer: Any) -> None:
        """Fill a buffer from this offset, or raise `DamagedBlob` if the blob is too short."""
        self._offset = offset
        if self.readinto(buffer) != memoryview(buffer).nbytes:
            raise DamagedBlob(f"{self._id} ends too soon.")

    def _chunk(self, position: int) -> bytes:
        if self._cached[0] != position:
            with self._database.read() as session:
                chunk = session.get(Chunk, (self._id, position))
            if chunk is None:
                raise DamagedBlob(f"Chunk {position} of {self._id} is missing.")
            length = min(self._chunk_size, self._size - position * self._chunk_size)
            if len(chunk.data) != length or hashlib.sha256(chunk.data).hexdigest() != chunk.sha256:
                raise DamagedBlob(f"Chunk {position} of {self._id} does not match its hash.")
            self._cached = position, chunk.data
        return self._cached[1]


def mark_written(session: Session, blob_ids: set[str]) -> None:
    """Mark blobs as complete, so that they are kept only while something refers to them."""
    in_progress = Blob.id.in_(blob_ids), Blob.written_at.is_not(None)
    session.execute(update(Blob).where(*in_progress).values(written_at=None))


def collect_garbage(database: Database) -> None:
    """Delete the blobs that nothing refers to, and that no live writer is still writing.

    Such a blob can never be needed again, so no lock is held between finding and deleting it.
    """
    writer_lives = or_(
        exists().where(Job.id == Blob.job_id, Job.attempt == Blob.attempt, Job.status == "running"),
        Blob.job_id.is_(None) & (Blob.written_at > Now() - _ABANDONED_UPLOAD_SECONDS),
    )
    garbage = select(Blob).where(
        ~exists().where(CheckpointBlob.blob_id == Blob.id),
        ~exists().where(OriginBlob.blob_id == Blob.id),
        ~exists().where(Dataset.blob_id == Blob.id),
        or_(Blob.written_at.is_(None), ~writer_lives),
    )
    with database.read() as session:
        unused = [(blob.id, blob.size // blob.chunk_size) for blob in session.scalars(garbage)]
    for blob_id, chunks in unused:
        # In short transactions: SQLite has one writer, and heartbeats must get their turn.
        for end in range(_CHUNKS_A_DELETE, chunks, _CHUNKS_A_DELETE):
            with database.write() as session:
                session.execute(delete(Chunk).where(Chunk.blob_id == blob_id, Chunk.position < end))
            database.let_others_write()
        with database.write() as session:
            session.execute(delete(Blob).where(Blob.id == blob_id))
