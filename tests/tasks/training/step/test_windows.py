import time
from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rowwise.settings.optimizers import YogiSettings
from rowwise_tasks.training.runtime_api.active import runtime
from rowwise_tasks.training.step import windows
from tests.tasks.training import kit

# The norm sums over a padded list of rows, so it would show any change in their order or number.
CLIPPED = YogiSettings(clipnorm=0.01)
STEPS = {
    "ids": list(kit.batches([9] * 37 + [2], 9)),
    "bags": list(kit.bag_batches([3, 1, 2] * 13, 3)),
}


@cache
def learner_and_start():
    learner = kit.learner_for(kit.MLP, CLIPPED, devices=kit.like_a_gpu())
    return learner, kit.Saved(kit.saved(learner))


def trained(steps, stops):
    """The losses and the state, if the loop waits for its steps after each of `stops`."""
    learner, start = learner_and_start()
    learner.variables.load(start, 0, {"all": 0})
    outcomes = []
    for index, batch in enumerate(steps):
        outcomes += learner.submit(batch) + (learner.drain() if index in stops else [])
        assert learner.in_flight == index + 1 - len(outcomes)
    return outcomes + learner.drain(), kit.saved(learner)


@pytest.mark.parametrize("kind", STEPS)
@settings(max_examples=8)
@given(stops=st.sets(st.integers(0, 38), max_size=6))
@pytest.mark.long
def test_how_steps_are_grouped_changes_no_bit(kind, stops):
    one_by_one = trained(STEPS[kind], range(len(STEPS[kind])))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(windows, "_WINDOW_SECONDS", 1e6)
        np.testing.assert_equal(trained(STEPS[kind], stops), one_by_one)


def run_through(inputs, seconds_a_step=0.0):
    """The losses of a loop whose loss is its input's first value, and the steps of each call."""
    calls, losses = [], []

    def loop(window, start, stop):
        calls.append(stop - start)
        time.sleep(seconds_a_step * (stop - start))
        return np.asarray(window[0])[:, 0]

    pipeline = windows.Pipeline(loop, runtime.device())
    for each in inputs:
        if pipeline.add([each]):
            pipeline.launch()
            losses += pipeline.collect()
    if pipeline.waiting:
        pipeline.launch()
    return losses + pipeline.collect(0), calls


@given(st.lists(st.sampled_from([1, 2, 70_000, 300_000]), min_size=1, max_size=90))
def test_steps_of_any_shapes_run_in_order(sizes):
    losses, _ = run_through(np.full(size, index, "f") for index, size in enumerate(sizes))
    assert losses == list(range(len(sizes)))


def test_quick_steps_share_a_call_and_slow_ones_do_not(monkeypatch):
    _, calls = run_through([np.zeros(1, "f")] * 6, 2 * windows._WINDOW_SECONDS)
    assert calls == [1] * 6
    monkeypatch.setattr(windows, "_WINDOW_SECONDS", 1e6)
    _, calls = run_through([np.zeros(1, "f")] * 200)
    assert max(calls) == windows.MOST_STEPS and len(calls) < 12
