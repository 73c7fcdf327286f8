import numpy as np
from hypothesis import example, given
from hypothesis import strategies as st

from rowwise_tasks.data.order import RowOrder, held_out


def epoch(order, number):
    steps = range(number * order.steps_per_epoch, (number + 1) * order.steps_per_epoch)
    return np.concatenate([order.batch(step) for step in steps])


@given(rows=st.integers(1, 3000), batch_size=st.integers(1, 4000), seed=st.integers(0, 2**64 - 1))
@example(rows=600_001, batch_size=50_000, seed=0)
@example(rows=2**18, batch_size=300_000, seed=0)
def test_each_epoch_holds_each_row_once(rows, batch_size, seed):
    order = RowOrder(rows, batch_size, seed)
    for number in (0, 3):
        np.testing.assert_array_equal(np.sort(epoch(order, number)), np.arange(rows))


def test_the_order_is_that_which_stored_checkpoints_rely_on():
    assert RowOrder(1000, 4, 7).batch(251).tolist() == [351, 689, 512, 396]
    assert np.flatnonzero(held_out(7, 0.2, 0, 20)).tolist() == [6, 12, 17, 19]


def test_seeds_and_epochs_give_other_orders():
    orders = [epoch(RowOrder(100, 10, seed), n).tolist() for seed in (0, 1) for n in (0, 1)]
    assert len(set(map(tuple, orders))) == 4


def test_each_batch_draws_on_all_of_a_sorted_file():
    order = RowOrder(2_000_000, 2048, 0)
    shares = [np.mean(order.batch(step) < 1_000_000) for step in range(0, 970, 97)]
    assert min(shares) > 0.4 and max(shares) < 0.6
