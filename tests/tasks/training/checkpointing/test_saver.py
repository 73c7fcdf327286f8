"""Checkpoints as deltas: what they store, and that each is as good as a full copy."""

import itertools
import threading
from types import SimpleNamespace

import pytest
from sqlalchemy import delete, func, select, update

from rowwise_tasks.store.schema import Blob, Chunk
from rowwise_tasks.training.checkpointing import saver
from rowwise_tasks.training.model import snapshot
from tests.servers import on_both_databases
from tests.tasks.training.kit import KINDS
from tests.tasks.training.sparse_jobs import ROWS, digests, manifests

GARBLE = update(Chunk).values(data=b"?")
YOGI = {"type": "yogi", "learning_rate": 0.01, "initial_accumulator": None}


def test_a_delta_of_one_row_in_a_hundred_is_under_a_twentieth_of_a_full_copy(
    api, service, submit, train
):
    job = train(submit({"training": {"max_steps": 2, "checkpoint_every_steps": 1}}))
    full, delta = (c["stored_bytes"] for c in api.list(job, "checkpoints"))
    with service.database.read() as session:
        chunks = select(func.sum(func.length(Chunk.data)))
        of_job = Chunk.blob_id.in_(manifests(api, service, job)[2].blob_ids())
        assert session.scalar(chunks.where(of_job)) == full + delta
    assert delta <= 0.05 * manifests(api, service, job)[1].variables.size


@pytest.mark.parametrize(
    ("kind", "tables"),
    [*((kind, {}) for kind in KINDS), ("xla", YOGI)],
    ids=[*KINDS, "yogi"],
)
def test_a_delta_has_the_digest_predictions_and_future_of_a_full_copy(
    api, service, submit, train, monkeypatch, kind, tables
):
    if kind == "kernels":
        monkeypatch.setattr(
            "rowwise_tasks.training.runtimes.tensorflow.kernels.learner._MIN_KERNEL_FLOATS", 0
        )
    job = train(submit({"optimizer": {"tables": tables}}))
    stored = manifests(api, service, job)
    assert [(m.step, m.base_iterations) for m in stored.values()] == [(kind, 4)] * 3
    restored = train(api.restore(job, checkpoint_id=api.list(job, "checkpoints")[1]["id"]))
    assert manifests(api, service, restored)[12].stored_bytes == stored[12].stored_bytes
    last = train(api.restore(restored, overrides={"training": {"max_steps": 13}}))

    monkeypatch.setattr(saver, "LARGEST_DELTA", 0)
    whole = train(submit({"optimizer": {"tables": tables}, "training": {"max_steps": 13}}))
    assert not any(m.delta for m in manifests(api, service, whole).values())
    assert digests(api, job) | digests(api, last) == digests(api, whole)
    if not tables and kind == "xla":
        rows = [{"user": f"u{row}", "item": f"i{row}", "age": 1} for row in range(ROWS)]
        assert api.predict(last, rows) == api.predict(whole, rows)


@on_both_databases
@pytest.mark.long
def test_retention_and_deleting_the_parent_break_no_chain(api, service, submit, train):
    length = {"max_steps": 90, "checkpoint_every_steps": 10}
    unbroken = train(submit({"training": length}))
    # A delta would now be over half of a full copy.
    assert [c["base_iterations"] for c in api.list(unbroken, "checkpoints")] == [10] * 5 + [60] * 4
    expected = api.outcome(unbroken)
    api.call("DELETE", f"/v1/jobs/{unbroken['id']}", 204)

    parent = train(submit({"training": length | {"max_steps": 30, "keep_checkpoints": 1}}))
    assert list(digests(api, parent)) == [30]
    child = api.restore(parent, overrides={"training": length})
    api.call("DELETE", f"/v1/jobs/{parent['id']}", 204)
    assert api.outcome(train(child)) == expected
    with service.database.read() as session:
        needed = manifests(api, service, child)[90].blob_ids()
        assert len(needed) == 4  # A full copy, a delta, the encoder and the catalog.
        assert session.scalar(select(func.count(Blob.id))) == 4 + 2  # Uploads.


def test_rows_that_changed_unread_stay_in_the_deltas_after_an_override(api, submit, train):
    """Default Yogi decays all of `m`, so the full copy's is out of date when the job turns lazy."""
    parent = train(submit({"optimizer": {"tables": YOGI}}))
    lazy = {"optimizer": {"tables": {"lazy": True}}, "training": {"max_steps": 20}}
    child = train(api.restore(parent, overrides=lazy))
    again = train(api.restore(child, checkpoint_id=api.list(child, "checkpoints")[-2]["id"]))
    assert api.outcome(again) == api.outcome(child)


@pytest.mark.parametrize(
    ("part", "harm", "goes_on_from"),
    [("delta", GARBLE, [8]), ("delta", delete(Chunk), [8]), ("full copy", GARBLE, [])],
    ids=["damaged delta", "missing delta", "damaged full copy"],
)
@pytest.mark.long
def test_recovery_passes_over_all_that_rests_on_damaged_bytes(
    api, service, submit, train, part, harm, goes_on_from
):
    length = {"training": {"max_steps": 16}}
    job, steps = submit(length), itertools.count()
    train(job, should_stop=lambda: next(steps) == 12)
    newest = manifests(api, service, job)[12]
    pack = newest.delta.pack if part == "delta" else newest.variables
    with service.database.write() as session:
        session.execute(harm.where(Chunk.blob_id == pack.blob_id))
    assert api.outcome(train(job)) == api.outcome(train(submit(length)))
    resumed = [e["iterations"] for e in api.list(job, "events") if e["kind"] == "resumed"]
    assert resumed == goes_on_from


def test_waiting_for_a_slow_write_does_not_bring_the_next_one_nearer(
    api, submit, train, monkeypatch
):
    """A step takes a second by this clock, and each write holds training up for a hundred."""
    seconds = []

    class SlowWrite(threading.Event):
        has_waited = False

        def is_set(self):
            return self.has_waited

        def wait(self):
            seconds.append(100)
            self.has_waited = super().wait()

    def no_space(*_):
        raise OSError("No space left on device")

    monkeypatch.setattr(snapshot, "SetAside", no_space)  # Even if the writer has read all.
    monkeypatch.setattr(
        snapshot, "threading", SimpleNamespace(Event=SlowWrite, Lock=threading.Lock)
    )
    for module in (saver, snapshot):
        monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=lambda: sum(seconds)))
    job = submit({"training": {"checkpoint_every_steps": None, "checkpoint_every_seconds": 4}})
    train(job, should_stop=lambda: seconds.append(1))
    assert (list(digests(api, job)), seconds.count(100)) == ([4, 8, 12], 2)


def test_a_failed_write_stops_the_attempt_and_the_next_one_loses_nothing(
    api, service, submit, train, monkeypatch
):
    def no_space(*_):
        raise OSError("No space left on device")

    job = submit()
    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(saver.deltas, "write", no_space)
        train(job)
    assert list(digests(api, job)) == [4]
    assert api.outcome(train(api.restore(job))) == api.outcome(train(submit()))
