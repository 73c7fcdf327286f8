from functools import cache

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rowwise_tasks.training.runtime_api.active import runtime
from rowwise_tasks.training.step.sums import fixed_point_sum

TERMS, SEGMENTS = 2000, 12


@cache
def compiled():
    return runtime.device().compile(lambda x, at: fixed_point_sum(x, at, SEGMENTS))


def summed(terms, segments):
    return np.asarray(compiled()(terms.astype("f"), segments.astype("i")))


@given(st.integers(0, 2**32))
def test_a_sum_is_exact_in_any_order_however_small_beside_the_others(seed):
    rng = np.random.default_rng(seed)
    segments, order = rng.integers(1, SEGMENTS, TERMS), rng.permutation(TERMS)
    sizes = 10 ** rng.uniform(-20, 20, SEGMENTS)[:, None] * [1, 1e-3, 1e-6]
    terms = (rng.standard_normal((TERMS, 3)) * sizes[segments]).astype("f")
    exact = np.zeros((SEGMENTS, 3))
    np.add.at(exact, segments, terms)
    found = summed(terms, segments)
    np.testing.assert_array_equal(found, summed(terms[order], segments[order]))
    np.testing.assert_allclose(found / sizes, exact / sizes, rtol=2e-7, atol=1e-6)


def test_a_whole_batch_of_the_largest_terms_does_not_overflow():
    terms = np.full((TERMS, 3), np.nextafter(np.float32(2), 0)) * [1, -1, 0]
    assert summed(terms, np.zeros(TERMS))[0] == pytest.approx([2 * TERMS, -2 * TERMS, 0])


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_a_term_that_is_not_finite_shows_in_its_segment_alone(value):
    terms = np.ones((TERMS, 3))
    terms[5, 1] = value
    is_finite = np.isfinite(summed(terms, np.arange(TERMS) % SEGMENTS))
    assert not is_finite[5, 1] and np.delete(is_finite, 5, axis=0).all()
