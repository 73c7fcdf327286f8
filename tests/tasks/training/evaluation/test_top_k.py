from functools import cache

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.gpu import top_k as top_k_benchmark
from rowwise.families.base import Tower
from rowwise.inference.ranking import top_unseen
from rowwise_tasks.training.evaluation import top_k
from rowwise_tasks.training.runtime_api.active import runtime

USERS, ITEMS, K = 7, 23, 5


@cache
def search():
    return top_k.TopK(runtime.device(), K)


@given(st.integers(0, 2**32))
def test_blocks_on_a_device_give_the_hosts_lists_with_ties_and_seen_items(seed):
    rng = np.random.default_rng(seed)
    shapes = (USERS, 2), (ITEMS, 2), (ITEMS, 1)
    users, vectors, offsets = (rng.integers(-2, 3, shape).astype("f") for shape in shapes)
    seen = [np.sort(rng.permutation(ITEMS)[: rng.integers(ITEMS + 1)]) for _ in users]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(top_k, "RANKED_USERS", 3)
        patch.setattr(top_k, "RANKED_ITEMS", 10)
        found = list(search()(users, Tower(vectors, offsets), seen))
    for places, scores, had in zip(found, users @ vectors.T + offsets.T, seen, strict=True):
        assert places.tolist() == top_unseen(scores, np.arange(ITEMS), had, K).tolist()


def test_lists_of_a_real_size_with_long_histories_are_the_hosts():
    assert top_k_benchmark.lists_that_differ(runtime.device(), users=600, items=3000) == 0
