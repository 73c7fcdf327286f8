"""The MLP's kernels against the XLA step, which runs the model's own definition."""

from dataclasses import replace

import numpy as np
import pytest

import rowwise
from rowwise.families.architecture import Architecture
from rowwise.families.mlp import Mlp
from rowwise.families.tasks import BINARY, REGRESSION
from rowwise_tasks.training.runtimes.tensorflow.kernels import products, step
from tests.tasks.training.kit import FEATURES, TABLES, batches, learner_for, values

pytestmark = pytest.mark.long

ADAGRAD = rowwise.AdagradParameters(0.1, 1e-2)
EVEN = {name: table._replace(width=8) for name, table in TABLES.items()}
CLICKS = Architecture(Mlp(hidden_units=[64, 32]), BINARY, EVEN, FEATURES, 2)
RATINGS = Architecture(
    Mlp(hidden_units=[128], embedding_l2=0.1),
    REGRESSION,
    EVEN | {"a": TABLES["a"]._replace(width=16)},
    FEATURES,
    numeric=0,
)


@pytest.mark.parametrize(("architecture", "threads"), [(CLICKS, 1), (RATINGS, 3)])
def test_it_trains_as_the_xla_step_does(architecture, threads, monkeypatch):
    monkeypatch.setattr(step, "usable_cores", lambda: threads)
    ours, plain = (learner_for(architecture, ADAGRAD, kind) for kind in ("mlp", "xla"))
    # No multiple of a tile. A short batch leaves the rows of the one before in the buffers.
    for batch in batches([301, 301, 70, 1], 301):
        batch = batch._replace(numeric=batch.numeric[:, : architecture.numeric])
        assert ours.train(batch) == pytest.approx(plain.train(batch), rel=1e-5)
    expected = values(plain.variables.parts)
    for name, value in values(ours.variables.parts).items():
        np.testing.assert_allclose(value, expected[name], 1e-5, 1e-5, err_msg=name)
    assert ours.variables.optimizers.iterations() == plain.variables.optimizers.iterations()
    for one, other in zip(ours.changed_rows(), plain.changed_rows(), strict=True):
        np.testing.assert_array_equal(one[:-1], other[:-1])
    np.testing.assert_allclose(ours.score(batch), plain.score(batch), atol=1e-5)


def test_a_row_that_is_nan_reaches_the_loss():
    learner = learner_for(replace(CLICKS, task=REGRESSION), ADAGRAD, "mlp")
    learner.variables.weights["tables/c/embeddings"].memory()[:] = np.nan
    assert np.isnan(learner.train(next(batches([8], 8))))


def test_the_size_of_the_registers_changes_no_bit(monkeypatch):
    a, b = np.random.default_rng(0).standard_normal((2, 64, 64), np.float32)
    results = np.ones((2, 16, 64), np.float32)
    for out, (rows, columns) in zip(results, [(8, 32), (4, 16)], strict=True):
        monkeypatch.setattr(products, "_ROWS", rows)
        monkeypatch.setattr(products, "_COLUMNS", columns)
        products.multiplying.__wrapped__(64, adds=True)(out, a.T, b)
    np.testing.assert_array_equal(*results)
    np.testing.assert_allclose(results[0], 1 + a.T[:16] @ b, atol=1e-4)
