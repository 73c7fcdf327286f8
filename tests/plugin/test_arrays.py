import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from rowwise import arrays
from rowwise.encoding.bags import Bags


@given(st.lists(st.integers(0, 9) | st.integers(0, 2**31 - 1)))
def test_distinct_ids_are_numpys(ids):
    expected = np.unique(np.int32(ids), return_inverse=True)
    np.testing.assert_equal(arrays.distinct_with_inverse(np.int32(ids)), tuple(expected))
    np.testing.assert_array_equal(arrays.distinct(np.int32(ids)), expected[0])


@given(st.integers(0, 2**40))
def test_a_count_lies_between_its_nearest_powers_of_two(count):
    powers = [2**exponent for exponent in range(42)]
    assert arrays.power_of_two_above(count) == min(x for x in powers if x >= count)
    assert arrays.power_of_two_below(count) == max(x for x in powers if x <= max(count, 1))


@given(st.integers(0, 2**32))
def test_transposing_a_matrix_of_bags_keeps_each_bags_ids_and_weights(seed):
    def cells(bags):
        pairs = np.stack([bags.ids, bags.weights], axis=1)
        return [each.tolist() for each in np.split(pairs, bags.offsets()[1:-1])]

    lengths = (rng := np.random.default_rng(seed)).integers(0, 4, (3, 5), np.int32)
    bags = Bags(rng.integers(0, 9, lengths.sum(), np.int32), rng.random(lengths.sum()), lengths)
    before = cells(bags)
    assert cells(bags.transposed()) == [before[5 * i + j] for j in range(5) for i in range(3)]
