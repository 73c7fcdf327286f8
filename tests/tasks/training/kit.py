"""Small models, batches for them, and the same models as their documentation states them."""

from contextlib import closing

import keras
import numpy as np
from keras import ops

import rowwise
from rowwise.backends.active import backend
from rowwise.encoding.bags import Bags
from rowwise.families.architecture import Architecture, TableShape
from rowwise.families.factorization import Factorization
from rowwise.families.initial_weights import InitialWeights
from rowwise.families.mlp import Mlp
from rowwise.families.tasks import BINARY, REGRESSION, Scale
from rowwise.settings.layout import OptimizerLayout
from rowwise_tasks.config import Config
from rowwise_tasks.data.batches import Examples
from rowwise_tasks.spec.job import JobSpec
from rowwise_tasks.training import placement
from rowwise_tasks.training.runtime_api.active import runtime
from rowwise_tasks.training.step.learner import Learner
from tests.ratings import spec_for

KINDS = ["xla", "kernels"] if runtime.name == "tensorflow" else ["xla"]
"""The kinds of step that any model can take on this runtime."""

TABLES = {"a": TableShape(40, 3), "b": TableShape(9000, 3), "c": TableShape(7, 3)}
FEATURES = {"w": "b", "x": "a", "y": "b", "z": "c"}
FACTORIZATION = Architecture(Factorization(embedding_l2=0.1), REGRESSION, TABLES, FEATURES, 2)
MLP = Architecture(Mlp(hidden_units=[5]), BINARY, TABLES | {"a": TableShape(40, 2)}, FEATURES, 2)


def batches(sizes, batch_size):
    rng = np.random.default_rng(0)
    for size in sizes:
        ids = [rng.integers(1, TABLES[table].rows - 1, size) for table in FEATURES.values()]
        labels = rng.integers(0, 2, size).astype("f")
        examples = Examples(np.int32(ids), rng.normal(size=(2, size)).astype("f"), labels)
        yield examples.take(np.arange(size), batch_size)


def bag_batches(sizes, batch_size):
    """Up to three weighted ids in a bag, and some bags empty."""
    rng = np.random.default_rng(0)
    for size in sizes:
        lengths = rng.integers(0, 4, (size, len(FEATURES)), np.int32)
        rows = np.tile([TABLES[table].rows for table in FEATURES.values()], size)
        ids = rng.integers(0, np.repeat(rows, lengths.ravel())).astype(np.int32)
        bags = Bags(ids, rng.uniform(0.2, 1, len(ids)).astype("f"), lengths)
        numeric, labels = rng.normal(size=(2, size)).astype("f"), rng.integers(0, 2, size)
        examples = Examples(lengths.T, numeric, labels.astype("f"), bags=bags)
        yield examples.take(np.arange(size), batch_size)


def layout_for(architecture, settings):
    return OptimizerLayout({"all": settings}, dict.fromkeys(architecture.shapes(), "all"))


def saved(learner):
    """The weights and slots as a checkpoint gets them."""
    with closing(learner.snapshot()) as snapshot:
        return {n: np.concatenate(list(snapshot.slices(n))) for n in learner.variables.parts}


def assert_trains_as_one_cpu(learner, architecture, layout, steps, atol=1e-5):
    plain = Learner(architecture, layout, initial_weights(architecture))
    steps = list(steps)
    outcomes = [outcome for batch in steps for outcome in learner.submit(batch)] + learner.drain()
    losses = [plain.train(batch) for batch in steps]
    np.testing.assert_allclose([outcome.loss for outcome in outcomes], losses, atol=atol)
    np.testing.assert_allclose(learner.score(steps[-1]), plain.score(steps[-1]), atol=10 * atol)
    assert learner.variables.optimizers.iterations() == plain.variables.optimizers.iterations()
    found, expected = saved(learner), saved(plain)
    assert found.keys() == expected.keys()
    for name in expected:
        np.testing.assert_allclose(found[name], expected[name], atol=atol, err_msg=name)
    for one, other in zip(learner.changed_rows(), plain.changed_rows(), strict=True):
        np.testing.assert_array_equal(one[:-1], other[:-1])


def initial_weights(architecture):
    return InitialWeights(architecture, Scale(0.4, 1), 0)


def learner_for(architecture, settings, kind="xla", **options):
    return learner_with(architecture, layout_for(architecture, settings), kind, **options)


def learner_with(architecture, layout, kind="xla", **options):
    model = architecture, layout, initial_weights(architecture)
    if kind == "xla":
        return Learner(*model, **options)
    from rowwise_tasks.training.runtimes.tensorflow.kernels.learner import KernelLearner

    return KernelLearner(*model)


def learner_on(distribution, architecture, layout):
    """As a job with this `distribution` would get it."""
    spec = JobSpec.model_validate(spec_for("data.csv", {"distribution": distribution}))
    with placement.opened(spec, Config(), print, print) as where:
        return where.make_learner(architecture, layout, initial_weights(architecture), None, ())


def like_a_gpu(*_):
    """The CPU, treated as a GPU is: out of NumPy's reach, and with sums in fixed point."""
    devices = type(runtime).device(runtime)
    devices.is_host = devices.scatters_in_order = False
    return devices


class Saved(dict):
    """Weights and slots by name, to load a learner from."""

    def __call__(self, name, out):
        out[...] = self[name].reshape(out.shape)

    def runs(self, name):
        yield np.arange(len(self[name])), self[name]


def looked_up(batch):
    """The distinct rows that a batch reads in each table."""
    if isinstance(batch.ids, Bags):
        each = np.split(batch.ids.ids, np.cumsum(batch.ids.lengths.sum(axis=1))[:-1])
    else:
        each = batch.ids.T
    pairs = list(zip(FEATURES.values(), each, strict=True))
    return {
        f"tables/{table}": np.unique(np.concatenate([ids for name, ids in pairs if name == table]))
        for table in TABLES
    }


class PlainModel:
    """A variable for each weight, and an optimizer of the plugin's, with nothing compiled."""

    def __init__(self, architecture, optimizer):
        read = initial_weights(architecture)
        self.weights = {
            path: keras.Variable(read(path), name="embeddings" if path[0] == "t" else "dense")
            for path in architecture.shapes()
        }
        self.optimizer = rowwise.CompositeOptimizer([(optimizer, list(self.weights.values()))])

    def train(self, loss_of, batch):
        values = {path: ops.copy(x.value) for path, x in self.weights.items()}
        loss, gradients = runtime.value_and_grad(lambda x: loss_of(x, batch), values)
        for path, rows in looked_up(batch).items():
            # A row that was looked up takes its step even if its gradient is 0.
            for name in values.keys() & {f"{path}/embeddings", f"{path}/bias"}:
                sums = ops.take(backend.to_dense(gradients[name], values[name]), rows, 0)
                shape = tuple(values[name].shape)
                gradients[name] = runtime.sparse_gradient(sums, ops.array(rows), shape)
        self.optimizer.apply([gradients[path] for path in values], list(self.weights.values()))
        return float(loss)

    def assert_equals(self, learner):
        for path, value in values(learner.variables.weights).items():
            np.testing.assert_allclose(value, self.weights[path].numpy(), atol=2e-5, err_msg=path)


def values(parts):
    return {name: part.memory().copy() for name, part in parts.items()}


def textbook_loss(architecture, weights, batch):
    """With no stacks and no padding."""
    ids, x, labels = (array[: batch.size] for array in batch[:3])

    def look_up(part):
        names = enumerate(FEATURES.values())
        return [ops.take(weights[f"tables/{name}/{part}"], ids[:, i], 0) for i, name in names]

    rows = look_up("embeddings")
    if architecture.task is BINARY:
        x = ops.concatenate([*rows, x], 1) @ weights["dense/hidden_0/kernel"]
        x = ops.relu(x + weights["dense/hidden_0/bias"]) @ weights["dense/output/kernel"]
        logits = (x + weights["dense/output/bias"])[:, 0]
        return ops.mean(ops.softplus(logits) - labels * logits)
    biases = look_up("bias")
    linear = (
        sum(biases) + ops.matmul(x, weights["dense/numeric/kernel"]) + weights["dense/output/bias"]
    )
    pairs = sum(ops.sum(rows[i] * rows[j], 1) for i in range(4) for j in range(i))
    norms = sum(ops.sum(row**2, 1) for row in rows + biases)
    return ops.mean((linear[:, 0] + pairs - labels) ** 2 + 0.1 * norms)
