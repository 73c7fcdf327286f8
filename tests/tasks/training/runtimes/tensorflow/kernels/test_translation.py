"""The generated loop, run as plain Python, against the rule that it was generated from."""

from dataclasses import replace

import numpy as np
import pytest
import tensorflow as tf

import rowwise
from rowwise_tasks.training.runtimes.tensorflow.kernels.translation import row_update_source
from tests.plugin.kit import PARAMETERS, sparse, table

LIMITS = {
    "clip_gradient_min": -0.7,
    "clip_gradient_max": 0.9,
    "clip_weight_min": -1.0,
    "clip_weight_max": 1e39,  # Infinite in float32.
    "weight_decay_factor": 0.1,
    "multiply_weight_decay_factor_by_learning_rate": True,
}
# With `PARAMETERS`, these take every branch of every rule.
BRANCHES = [
    ("sgd", LIMITS),
    ("adam", {"sum_inside_sqrt": False}),
    ("ftrl", {"learning_rate_power": -0.3, "multiply_linear_by_learning_rate": True}),
    ("ftrl", {"learning_rate_power": 0.0, "l2_regularization_strength": 0.1}),
    ("ftrl", {"initial_accumulator_value": 0.0, "allow_zero_accumulator": True, "beta": 0.0}),
    ("proximal_yogi", {"beta1": 0.0, "l1_regularization_strength": 0.1}),
    ("momentum", {"use_nesterov": False}),
    ("adagrad_momentum", {"exponent": 3.0, "beta2": 0.9, "use_nesterov": True}),
]
RULES = [*PARAMETERS.values(), *(replace(PARAMETERS[name], **x) for name, x in BRANCHES)]
OPTIMIZERS = [
    *(lambda rule=rule: rowwise.SparseOptimizer(rule) for rule in RULES),
    lambda: rowwise.Yogi(0.1, lazy=True, clipvalue=0.5),
    lambda: rowwise.Yogi(0.1, lazy=True, activation="tanh", l2_regularization_strength=0.1),
    lambda: rowwise.SM3(0.1, 0.9),
    lambda: rowwise.SM3(0.1, clipvalue=0.5),
]


@pytest.mark.parametrize("width", [1, 3])
@pytest.mark.parametrize("make", OPTIMIZERS, ids=range(len(OPTIMIZERS)))
def test_the_loop_over_a_row_does_what_the_optimizer_does(make, width):
    rng, optimizer = np.random.default_rng(0), make()
    variable = table("embeddings", rng.normal(size=(4, width)))
    optimizer.build([variable])
    slots = {slot.name: slot.value for slot in optimizer.own_slots()}
    weights, *matrices = (x.numpy().reshape(4, -1).copy() for x in (variable, *slots.values()))
    generated = {"np": np}
    exec(
        row_update_source(optimizer, width, {k: len(v.shape) for k, v in slots.items()}), generated
    )

    for rows in ([0, 1], [1, 2], [0, 1, 2], [2]):
        gradients = rng.normal(size=(len(rows), width)).astype("f")
        gradients[0] *= rows != [0, 1]
        gradients[0] *= np.nan if rows == [2] else 1  # A NaN must not be clipped away.
        optimizer.learning_rate = 0.0 if rows == [1, 2] else 0.1  # A schedule may pass through 0.
        rate = optimizer.rule_rate(tf.identity(optimizer.learning_rate)).numpy()
        for row, gradient in zip(rows, gradients, strict=True):
            generated["update"](None, weights, matrices, row, gradient, rate)
        optimizer.apply([sparse(gradients, rows, variable.shape)], [variable])
        for ours, its in zip((weights, *matrices), (variable, *slots.values()), strict=True):
            np.testing.assert_allclose(ours, its.numpy().reshape(4, -1), rtol=1e-5, atol=1e-6)
