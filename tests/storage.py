"""Checks on the stored bytes, and a disk that can fill up."""

import subprocess
from contextlib import contextmanager

from sqlalchemy import select

from rowwise_tasks.store.blobs import BlobReader
from rowwise_tasks.store.manifest import Manifest
from rowwise_tasks.store.schema import Blob, Checkpoint, Dataset
from tests.servers import missing, succeeds


def _needed_and_stored(service):
    with service.database.read() as session:
        needed = set(session.scalars(select(Dataset.blob_id)))
        for manifest in session.scalars(select(Checkpoint.manifest)):
            needed |= Manifest.load(manifest).blob_ids()
        return needed, set(session.scalars(select(Blob.id)))


def orphan_blobs(service):
    needed, stored = _needed_and_stored(service)
    return stored - needed


def assert_whole_with_no_orphans(service):
    needed, stored = _needed_and_stored(service)
    assert needed == stored
    for blob_id in needed:
        BlobReader(service.database, blob_id).readall()  # It checks each hash.


@contextmanager
def small_disk(folder, size):
    """Yields a function that resizes it."""
    folder.mkdir(exist_ok=True)
    if not succeeds("mount", "-t", "tmpfs", "-o", f"size={size}", "tmpfs", folder):
        missing("Mounting a small disk needs Linux and root.")
    try:
        yield lambda size: subprocess.run(
            ["mount", "-o", f"remount,size={size}", folder], check=True
        )
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)
