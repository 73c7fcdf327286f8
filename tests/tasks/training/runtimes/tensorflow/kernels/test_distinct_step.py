"""The distinct step against the XLA step, which runs all of a family's own code."""

from dataclasses import dataclass, replace

import numpy as np
import pytest

import rowwise
from rowwise.families.architecture import Architecture
from rowwise.families.dcn import Dcn
from rowwise.families.deepfm import DeepFm
from rowwise.families.mlp import Mlp
from rowwise.families.tasks import BINARY, REGRESSION
from rowwise_tasks.training.runtimes.tensorflow.kernels import products, step
from rowwise_tasks.training.runtimes.tensorflow.kernels.compiling import compiled
from rowwise_tasks.training.runtimes.tensorflow.kernels.linear_part import LinearPart
from tests.tasks.training.kit import FEATURES, TABLES, bag_batches, batches, learner_for, values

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


@dataclass(frozen=True, kw_only=True)
class Tangled(rowwise.ModelFamily):
    """It has one product with computed weights, and one whose matrix depends on the batch."""

    def variables(self, widths, numeric):
        return {"a/kernel": (sum(widths) + numeric, 5), "b/kernel": (sum(widths), 1)}

    def score(self, ops, weights, inputs):
        x = ops.concatenate([inputs.numeric, inputs.embeddings], axis=-1)
        x = ops.matmul(x, ops.tanh(weights["a/kernel"]))
        varying = ops.matmul(inputs.embeddings, weights["b/kernel"] * ops.mean(x))
        return ops.sum(ops.tanh(x), axis=1, keepdims=True) * weights["a/kernel"][0, 0] + varying


MODELS = {
    "mlp": (CLICKS, 1, [64], True),
    "mlp with l2 and two widths": (RATINGS, 3, [128], True),
    "deepfm": (replace(CLICKS, family=DeepFm(hidden_units=[40])), 2, [40], False),
    "dcn": (replace(CLICKS, family=Dcn(hidden_units=[9], rank=3)), 2, [3, 9], False),
    "a user's own": (replace(CLICKS, family=Tangled()), 2, [5], False),
}


@pytest.mark.parametrize("model", MODELS)
def test_the_products_of_embeddings_and_weights_are_found(model):
    architecture, _, units, is_only_use = MODELS[model]
    found = LinearPart.of(architecture)
    assert (found.units, found.is_only_use) == (units, is_only_use)


@pytest.mark.parametrize("model", MODELS)
def test_it_trains_as_the_xla_step_does(model, monkeypatch):
    architecture, threads, *_ = MODELS[model]
    monkeypatch.setattr(step, "usable_cores", lambda: threads)
    ours, plain = (learner_for(architecture, ADAGRAD, kind) for kind in ("distinct", "xla"))
    # No multiple of a tile. A short batch leaves the rows of the one before in the buffers.
    bags = bag_batches([301] * (model == "mlp"), 301)
    for batch in [*bags, *batches([301, 301, 70, 1], 301)]:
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
    learner = learner_for(replace(CLICKS, task=REGRESSION), ADAGRAD, "distinct")
    learner.variables.weights["tables/c/embeddings"].memory()[:] = np.nan
    assert np.isnan(learner.train(next(batches([8], 8))))


def test_the_size_of_the_registers_changes_no_bit(monkeypatch):
    a, b = np.random.default_rng(0).standard_normal((2, 64, 72), np.float32)
    results = np.ones((2, 20, 72), np.float32)
    for out, (rows, columns) in zip(results, [(12, 32), (6, 16)], strict=True):
        monkeypatch.setattr(products, "_ROWS", rows)
        monkeypatch.setattr(products, "_COLUMNS", columns)
        compiled(products.multiply.py_func)(out, a.T, b, True)
    np.testing.assert_array_equal(*results)
    np.testing.assert_allclose(results[0], 1 + a.T[:20] @ b, atol=1e-4)
