import threading
from contextlib import closing
from functools import cache
from itertools import cycle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rowwise
from rowwise.settings.optimizers import YogiSettings
from rowwise_tasks.training.model import parts, set_aside
from rowwise_tasks.training.model.snapshot import Wanted
from tests.tasks.training.kit import (
    FACTORIZATION,
    KINDS,
    Saved,
    batches,
    learner_for,
    like_a_gpu,
    values,
)

# Default Yogi changes all of `m` in each step, and only some rows of the rest.
SETTINGS = {
    "xla": YogiSettings(),
    "kernels": rowwise.AdagradParameters(0.1, 1e-3, weight_decay_factor=0.1, clip_weight_max=0.3),
}
BATCHES = cycle(list(batches([300] * 20, 300)))


@cache
def learner_of(kind):
    return learner_for(FACTORIZATION, SETTINGS[kind], kind)


def read(snapshot, wanted, between=lambda: None):
    return {
        name: np.concatenate([between() or piece for piece in snapshot.slices(name)]).reshape(shape)
        for name, shape in ((name, part.shape) for name, part in wanted.items())
    }


@pytest.mark.parametrize("kind", KINDS)
@given(steps=st.lists(st.integers(0, 2), min_size=1))
def test_a_snapshot_reads_its_own_step_whenever_later_ones_come(kind, steps):
    learner, steps = learner_of(kind), iter(steps)
    expected = values(learner.variables.parts)

    def train():
        for _ in range(next(steps, 0)):
            learner.train(next(BATCHES))

    with pytest.MonkeyPatch.context() as patch, closing(learner.snapshot()) as snapshot:
        patch.setattr(parts, "_SLICE_BYTES", 30_000)
        train()
        np.testing.assert_equal(read(snapshot, learner.variables.parts, train), expected)


@pytest.mark.parametrize("kind", KINDS)
def test_a_snapshot_is_whole_though_another_thread_trains_all_the_while(kind, monkeypatch):
    monkeypatch.setattr(parts, "_SLICE_BYTES", 600)
    learner, found = learner_of(kind), {}
    expected = values(learner.variables.parts)
    with closing(learner.snapshot()) as snapshot:
        reader = threading.Thread(
            target=lambda: found.update(read(snapshot, learner.variables.parts))
        )
        reader.start()
        learner.train(next(BATCHES))
        while reader.is_alive():
            learner.train(next(BATCHES))
    np.testing.assert_equal(found, expected)


@pytest.mark.parametrize("kind", KINDS)
def test_a_snapshot_of_some_rows_reads_those_of_its_own_step(kind):
    learner, name, rows = learner_of(kind), "tables/b/embeddings", np.arange(1, 9000, 3)
    expected = values(learner.variables.parts)[name][rows]
    with closing(learner.snapshot(Wanted({name: rows}))) as snapshot:
        learner.train(next(BATCHES))
        np.testing.assert_equal(np.concatenate(list(snapshot.slices(name))), expected)


@pytest.mark.parametrize(("folder", "spare"), [("absent", 0), (".", 1 << 60)])
def test_training_waits_if_the_disk_cannot_take_the_old_values(
    tmp_path, monkeypatch, folder, spare
):
    monkeypatch.setattr(set_aside, "_SPARE_BYTES", spare)
    learner = learner_of("xla")
    learner.train(next(BATCHES))
    expected, trainer = (
        values(learner.variables.parts),
        threading.Thread(target=learner.train, args=[next(BATCHES)]),
    )
    with closing(learner.snapshot(Wanted(scratch=tmp_path / folder))) as snapshot:
        trainer.start()
        trainer.join(0.3)
        assert trainer.is_alive()
        np.testing.assert_equal(read(snapshot, learner.variables.parts), expected)
    trainer.join()
    assert values(learner.variables.parts)["dense/output/bias"] != expected["dense/output/bias"]


def test_variables_out_of_numpys_reach_train_and_save_the_same(monkeypatch):
    """As on a GPU, where values are copied in and out a slice at a time."""
    monkeypatch.setattr(parts, "_SLICE_BYTES", 30_000)
    on_host, batch, devices = (
        learner_for(FACTORIZATION, SETTINGS["xla"]),
        next(BATCHES),
        like_a_gpu(),
    )
    devices.scatters_in_order = True
    copied = learner_for(FACTORIZATION, SETTINGS["xla"], devices=devices)
    assert copied.train(batch) == on_host.train(batch)
    with closing(copied.snapshot()) as snapshot:
        copied.train(batch)
        saved = read(snapshot, copied.variables.parts)
    np.testing.assert_equal(saved, values(on_host.variables.parts))
    copied.variables.load(Saved(saved), 1, on_host.variables.optimizers.iterations())
    np.testing.assert_equal(values(copied.variables.parts), saved)
