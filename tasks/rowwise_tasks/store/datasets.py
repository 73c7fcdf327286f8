"""Uploaded files. They never change, so a job reads the same rows however late it is restored."""

import hashlib
from typing import BinaryIO

from sqlalchemy import select
from sqlalchemy.orm import Session

from rowwise_tasks.errors import Conflict, NotFound
from rowwise_tasks.store import blobs
from rowwise_tasks.store.database import Database
from rowwise_tasks.store.schema import Dataset, JobDataset, Sweep, new_id


def save(database: Database, name: str, file: BinaryIO, created_by: str | None = None) -> Dataset:
    """Store a file as a new data set. If that fails, the chunks written so far are freed."""
    writer, sha256 = blobs.BlobWriter(database), hashlib.sha256()
    try:
        while data := file.read(blobs.CHUNK_SIZE):
            sha256.update(data)
            writer.write(data)
        writer.finish()
    except Exception:
        with database.write() as session:
            blobs.mark_written(session, {writer.id})
        blobs.collect_garbage(database)
        database.shrink()
        raise
    dataset = Dataset(
        id=new_id("data"),
        name=name,
        size_bytes=writer.size,
        sha256=sha256.hexdigest(),
        blob_id=writer.id,
        created_by=created_by,
    )
    with database.write() as session:
        session.add(dataset)
        blobs.mark_written(session, {writer.id})
        session.refresh(dataset)
    return dataset


def get(session: Session, dataset_id: str, *, lock: bool = False) -> Dataset:
    """Return a data set, or raise `NotFound`. `lock` holds its row until the commit."""
    dataset = session.get(Dataset, dataset_id, with_for_update=lock or None)
    if dataset is None:
        raise NotFound(f"There is no data set {dataset_id!r}.")
    return dataset


def delete(session: Session, dataset_id: str) -> None:
    """Delete a data set, or raise `Conflict` if a job or a running sweep names it."""
    dataset = get(session, dataset_id, lock=True)
    users = select(JobDataset.job_id).where(JobDataset.dataset_id == dataset_id).limit(10)
    if job_ids := session.scalars(users).all():
        raise Conflict(
            f"Jobs need this data set to run or to be restored: {', '.join(job_ids)}. "
            "Delete them first."
        )
    for sweep in session.scalars(select(Sweep).where(Sweep.status == "running")):
        if dataset_id in sweep.dataset_ids:
            raise Conflict(f"The sweep {sweep.id} needs this data set. Cancel it first.")
    session.delete(dataset)
