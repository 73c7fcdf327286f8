from dataclasses import replace

import keras
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

import rowwise
from rowwise.families.mlp import Mlp
from rowwise_tasks.data.batches import Bags
from rowwise_tasks.training.kernels import step
from rowwise_tasks.training.kernels.reads import Reads
from tests.tasks.training.kit import (
    FEATURES,
    MLP,
    TABLES,
    batches,
    first_weights,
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


def textbook_loss(weights, batch):
    ends = np.cumsum(batch.ids.lengths.sum(axis=1))[:-1]
    each = zip(*(np.split(x, ends) for x in batch.ids[:2]), batch.ids.lengths, strict=True)
    pooled, norms = [], 0
    for table, (ids, shares, lengths) in zip(FEATURES.values(), each, strict=True):
        rows = tf.gather(weights[f"tables/{table}/embeddings"].value, ids)
        examples = np.repeat(np.arange(batch.size), lengths)
        pooled.append(tf.math.unsorted_segment_sum(rows * shares[:, None], examples, batch.size))
        norms += tf.reduce_sum(rows**2)
    x = tf.concat([*pooled, batch.numeric], 1) @ weights["dense/output/kernel"]
    logits = (x + weights["dense/output/bias"])[:, 0]
    losses = tf.math.softplus(logits) - batch.labels * logits
    return (tf.reduce_sum(losses) + 0.1 * norms) / batch.size


@pytest.mark.parametrize("kind", ["kernels", "xla"])
def test_weighted_bags_train_as_the_plain_model_does(kind):
    learner, rng = learner_for(LINEAR, ADAGRAD, kind), np.random.default_rng(0)
    weights = {path: keras.Variable(first_weights(LINEAR)(path)) for path in LINEAR.shapes()}
    plain = rowwise.SparseOptimizer(ADAGRAD)
    for batch in (bagged(batch, rng) for batch in batches([50] * 3, 50)):
        with tf.GradientTape() as tape:
            loss = textbook_loss(weights, batch)
        plain.apply(tape.gradient(loss, list(weights.values())), list(weights.values()))
        assert learner.train(batch) == pytest.approx(float(loss), rel=1e-4)
    for path, value in values(learner.variables.weights).items():
        np.testing.assert_allclose(value, weights[path].numpy(), atol=2e-5, err_msg=path)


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
    starts = np.arange(len(rows) + 1, dtype=np.int32)
    keys, _ = Reads(np.int32(rows), np.ones(len(rows)), starts, (len(rows), 1)).by_row()
    assert [divmod(key, 1 << 32) for key in keys] == sorted(zip(rows, starts, strict=False))
