from dataclasses import replace

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

import rowwise
from rowwise.encoding.bags import Bags
from rowwise.families.mlp import Mlp
from rowwise_tasks.training.runtimes.tensorflow.kernels import step
from rowwise_tasks.training.runtimes.tensorflow.kernels.sorting import sorted_keys
from tests.tasks.training.kit import (
    FEATURES,
    MLP,
    TABLES,
    batches,
    learner_for,
    values,
)

ADAGRAD = rowwise.AdagradParameters(0.1, 1e-3, weight_decay_factor=0.1, clip_weight_max=0.3)
LINEAR = replace(MLP, family=Mlp(hidden_units=[], embedding_l2=0.1), tables=TABLES)


def bagged(batch, rng):
    """Some bags are empty, and ids repeat within one."""
    lengths = rng.integers(0, 4, (len(FEATURES), batch.size), dtype=np.int32)
    ids = rng.integers(0, 7, lengths.sum(), dtype=np.int32)
    return batch._replace(ids=Bags(ids, rng.random(len(ids), np.float32), lengths))


def test_the_number_of_threads_changes_no_bit(monkeypatch):
    monkeypatch.setattr(step, "_IDS_A_THREAD", 8)
    results = []
    for threads in (1, 5):
        monkeypatch.setattr(step, "usable_cores", lambda threads=threads: threads)
        learner, rng = learner_for(LINEAR, ADAGRAD, "kernels"), np.random.default_rng(0)
        for batch in batches([50, 50], 50):
            learner.train(batch)
            learner.train(bagged(batch, rng))
        results.append(values(learner.variables.parts))
    np.testing.assert_equal(*results)


@given(st.lists(st.integers(0, 9) | st.integers(0, 2**31 - 2), min_size=1))
def test_reads_are_sorted_by_row_and_then_by_position(rows):
    keys = sorted_keys(np.int32(rows))
    assert [divmod(key, 1 << 32) for key in keys] == sorted((r, i) for i, r in enumerate(rows))
