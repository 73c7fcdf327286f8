from functools import cache

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rowwise
from rowwise.settings.optimizers import SM3Settings
from rowwise_tasks.training.runtime_api.active import runtime
from rowwise_tasks.training.runtime_api.padding import NO_ROW
from rowwise_tasks.training.step.device_lookups import RowFinder
from tests.tasks.training import kit

pytestmark = pytest.mark.long

LOOKUPS = 12


@cache
def finder_of(rows):
    finder = RowFinder(rows, devices := runtime.device())
    return finder, devices.compile(finder.distinct, [finder.cells], assigns=True)


@pytest.mark.parametrize("rows", [9, 30], ids=["a short stack", "a long stack"])
@given(data=st.data())
def test_each_row_is_found_once_and_marked_whatever_came_before(rows, data):
    (finder, distinct), expected = finder_of(rows), set()
    batch = st.lists(st.integers(0, rows - 1) | st.just(NO_ROW), min_size=LOOKUPS, max_size=LOOKUPS)
    for ids in map(np.int32, data.draw(st.lists(batch, min_size=1, max_size=3))):
        (found, places), is_real = map(np.asarray, distinct(ids)), ids != NO_ROW
        assert sorted(found[found != NO_ROW]) == sorted(set(ids[is_real]))
        np.testing.assert_array_equal(found[places][is_real], ids[is_real])
        expected |= set(ids[is_real])
    assert set(np.flatnonzero(finder.take_marks())) == expected


@pytest.mark.parametrize(
    ("architecture", "batches"), [(kit.MLP, kit.batches), (kit.FACTORIZATION, kit.bag_batches)]
)
@pytest.mark.parametrize("way", ["sorted on the host", "summed in fixed point"])
def test_every_way_to_sum_repeats_trains_alike(architecture, batches, way):
    options = {"batch_size": 2**24} if "host" in way else {"devices": kit.like_a_gpu()}
    learner = kit.learner_for(architecture, SM3Settings(learning_rate=0.01), **options)
    layout = learner.variables.layout
    kit.assert_trains_as_one_cpu(learner, architecture, layout, batches([300, 300, 7], 300))


def test_adam_moves_a_row_with_a_tiny_gradient_as_it_does_on_a_cpu():
    """Adam divides a gradient by its size, so a rounded-off one would lose its whole step."""
    adam = rowwise.AdamParameters(0.01, epsilon=1e-18)
    learner = kit.learner_for(kit.MLP, adam, devices=kit.like_a_gpu())
    batch = next(kit.batches([64], 64))._replace(weights=np.logspace(0, -12, 64, dtype="f"))
    kit.assert_trains_as_one_cpu(learner, kit.MLP, learner.variables.layout, [batch])
