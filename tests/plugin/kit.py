"""Optimizers, models and gradients for the plugin's tests, on whichever backend is active."""

from contextlib import nullcontext

import keras
import numpy as np
from keras import ops

import rowwise

BACKEND = keras.backend.backend()
if BACKEND == "tensorflow":
    import tensorflow as tf
elif BACKEND == "jax":
    import jax
    from jax.experimental.sparse import BCOO
else:
    import torch

PARAMETERS = {
    "sgd": rowwise.StochasticGradientDescentParameters(0.1, weight_decay_factor=0.1),
    "adagrad": rowwise.AdagradParameters(0.1, clip_gradient_max=0.5, clip_weight_min=-0.2),
    "proximal_adagrad": rowwise.ProximalAdagradParameters(0.1, 0.1, 0.01, 0.1),
    "adam": rowwise.AdamParameters(0.1, epsilon=0.01),
    "ftrl": rowwise.FtrlParameters(0.1, l1_regularization_strength=0.01, beta=0.5),
    "proximal_yogi": rowwise.ProximalYogiParameters(),
    "momentum": rowwise.MomentumParameters(0.1, 0.9, use_nesterov=True),
    "rmsprop": rowwise.RMSPropParameters(0.1, 0.9, 0.5, 0.01),
    "adagrad_momentum": rowwise.AdagradMomentumParameters(0.1, 0.9, epsilon=0.01),
}
OPTIMIZERS = {
    **{
        name: lambda parameters=parameters, **kwargs: rowwise.SparseOptimizer(parameters, **kwargs)
        for name, parameters in PARAMETERS.items()
    },
    "yogi": lambda **kwargs: rowwise.Yogi(0.1, l2_regularization_strength=0.1, **kwargs),
    "lazy_yogi": lambda **kwargs: rowwise.Yogi(0.1, lazy=True, **kwargs),
    "sm3": lambda **kwargs: rowwise.SM3(0.1, 0.9, **kwargs),
}


def value(x):
    return ops.convert_to_numpy(x)


def tensor(x):
    return ops.convert_to_tensor(np.asarray(x, "f"))


def table(name=None, rows=None):
    rows = np.random.default_rng(0).normal(size=(6, 2)) if rows is None else rows
    return keras.Variable(np.asarray(rows, "f"), name=name)


def sparse(values, ids, shape):
    """The backend's own form of a gradient of some rows, which may repeat."""
    values = ops.reshape(ops.cast(values, "float32"), (len(ids), *shape[1:]))
    ids = ops.convert_to_tensor(ids, "int32")
    if BACKEND == "tensorflow":
        return tf.IndexedSlices(values, ids, tf.constant(list(shape)))
    if BACKEND == "jax":
        return BCOO((values, ids[:, None]), shape=tuple(shape))
    return torch.sparse_coo_tensor(ids[None], values, tuple(shape), check_invariants=True)


def dense(values, ids, shape):
    summed = np.zeros(shape, "f")
    np.add.at(summed, np.asarray(ids, int), np.asarray(values, "f").reshape(-1, *shape[1:]))
    return tensor(summed)


def compiled(change, variables):
    """`change`, which assigns to these variables, as the backend's compiler runs it."""
    if BACKEND == "tensorflow":
        return tf.function(change, jit_compile=True, reduce_retracing=True)
    if BACKEND == "torch":
        torch.compiler.reset()
        return torch.compile(change, backend="aot_eager")

    @jax.jit
    def pure(values, *arguments):
        with keras.StatelessScope(list(zip(variables, values, strict=True))) as scope:
            change(*arguments)
        return [scope.get_current_value(variable) for variable in variables]

    def run(*arguments):
        for variable, new in zip(
            variables, pure([v.value for v in variables], *arguments), strict=True
        ):
            variable.assign(new)

    return run


def gradients(loss, variables):
    """The gradients of a function that reads these variables, as a custom loop gets them."""
    if BACKEND == "tensorflow":
        with tf.GradientTape() as tape:
            total = loss()
        return tape.gradient(total, variables)
    if BACKEND == "torch":
        return list(torch.autograd.grad(loss(), [variable.value for variable in variables]))

    def pure(values):
        with keras.StatelessScope(list(zip(variables, values, strict=True))):
            return loss()

    return jax.grad(pure)([variable.value for variable in variables])


_RNG = np.random.default_rng(0)
X = {
    "user": _RNG.integers(0, 10, 32).astype("int32"),
    "item": _RNG.integers(0, 6, 32).astype("int32"),
}
Y = (X["user"] % 3 - X["item"] % 2).astype("f")


class Recommender:
    """A model, and pairs that hold every kind of optimizer and of selector.

    Rows 10 and 11 of the users, and 6 and 7 of the items, are never looked up.
    """

    def __init__(self, rate=0.05, **options):
        keras.utils.set_random_seed(0)
        ids = {name: keras.Input((), dtype="int32", name=name) for name in X}
        feature = rowwise.FeatureConfig("user", rowwise.TableConfig("users", 12, 3))
        self.users = rowwise.EmbeddingCollection([feature])
        self.items = keras.layers.Embedding(8, 3)
        self.hidden, self.head = keras.layers.Dense(3, "tanh"), keras.layers.Dense(1)
        rows = [self.users({"user": ids["user"]})["user"], self.items(ids["item"])]
        self.model = keras.Model(ids, self.head(self.hidden(keras.layers.Concatenate()(rows))))

        self.leaves = {
            "users": rowwise.SparseOptimizer(rowwise.AdagradParameters(rate, 1e-3), **options),
            "items": rowwise.Yogi(0.01, **options),
            "kernel": rowwise.SM3(0.02, 0.9, **options),
            "bias": rowwise.Yogi(0.03, beta1=0.0, **options),
            "head": keras.optimizers.Adam(0.04, **options),
        }
        users, items, kernel, bias, head = self.leaves.values()
        self.guard = rowwise.DropStaleGradientOptimizer(head, 0)
        nested = rowwise.CompositeOptimizer([(kernel, "*/kernel"), (bias, [self.hidden.bias])])
        self.pairs = [
            (users, "*users/embeddings"),
            (items, self.items),
            (nested, self.hidden),
            (self.guard, lambda: self.head.trainable_variables),
        ]
        self.shares = [
            self.users.weights,
            self.items.weights,
            [self.hidden.kernel],
            [self.hidden.bias],
            self.head.weights,
        ]

    def compile(self, optimizer=None, **options):
        self.optimizer = optimizer or rowwise.CompositeOptimizer(self.pairs)
        self.model.compile(self.optimizer, "mse", **options)
        return self

    def fit(self, **options):
        fit(self.model, **options)
        return self

    def loop(self, apply):
        """The four steps of `fit` by hand. `apply` takes a map from id(variable) to gradient."""
        variables = self.model.trainable_variables
        for rows in (slice(start, start + 8) for start in range(0, 32, 8)):

            def loss(rows=rows):
                predicted = self.model({name: ops.convert_to_tensor(X[name][rows]) for name in X})
                return ops.mean((predicted[:, 0] - tensor(Y[rows])) ** 2)

            grads = gradients(loss, variables)
            with torch.no_grad() if BACKEND == "torch" else nullcontext():
                apply(dict(zip(map(id, variables), grads, strict=True)))
        return self

    def loop_each_child_alone(self):
        def apply(grads):
            for leaf, share in zip(self.leaves.values(), self.shares, strict=True):
                leaf.apply([grads[id(variable)] for variable in share], share)

        self.loop(apply)
        for leaf, share in zip(self.leaves.values(), self.shares, strict=True):
            leaf.finalize_variable_values(share)
        return self


def fit(model, **options):
    return model.fit(X, Y, batch_size=8, shuffle=False, verbose=0, **options)


def state(model):
    return [value(variable) for variable in (*model.weights, *model.optimizer.variables)]


def assert_close(first, second, atol=0):
    assert len(first) == len(second)
    for one, other in zip(first, second, strict=True):
        np.testing.assert_allclose(value(one), value(other), atol=atol, rtol=0)
