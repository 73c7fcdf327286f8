"""The mathematics: each rule is a pure function of weights, their gradient and their slots.

A rule neither knows nor cares whether it is given a whole variable or a few gathered rows. It
returns the new weights and the slots that it changed.
"""

import functools
import math
from collections.abc import Callable, Mapping
from typing import Any

from keras import ops

from rowwise.settings.optimizers import SM3Settings, YogiSettings
from rowwise.settings.parameters import (
    AdagradParameters,
    Parameters,
    StochasticGradientDescentParameters,
)

Tensor = Any
Slots = dict[str, Tensor]
Update = tuple[Tensor, Slots]


def sgd(p: Parameters, w: Tensor, g: Tensor, slots: Slots, lr: Tensor) -> Update:
    return w - lr * g, {}


def adagrad(p: Parameters, w: Tensor, g: Tensor, slots: Slots, lr: Tensor) -> Update:
    a = slots["accumulator"] + g * g
    return w - lr * g * ops.rsqrt(a), {"accumulator": a}


_TABLE_RULES: Mapping[type[Parameters], Callable[..., Update]] = {
    StochasticGradientDescentParameters: sgd,
    AdagradParameters: adagrad,
}


def table_rule(p: Parameters, w: Tensor, g: Tensor, slots: Slots, lr: Tensor) -> Update:
    """Clip the gradient, decay, run the rule that `p` belongs to, and clip the weights."""
    g = _clip(g, p.clip_gradient_min, p.clip_gradient_max)
    if p.weight_decay_factor:
        scale = lr if p.multiply_weight_decay_factor_by_learning_rate else 1.0
        w = w - p.weight_decay_factor * scale * w
    w, slots = _TABLE_RULES[type(p)](p, w, g, slots, lr)
    return _clip(w, p.clip_weight_min, p.clip_weight_max), slots


def yogi(p: YogiSettings, w: Tensor, g: Tensor, slots: Slots, lr: Tensor, t: Tensor) -> Update:
    """Zaheer et al. 2018, with the bias correction and proximal step of TensorFlow Addons."""
    m = p.beta1 * slots["m"] + (1 - p.beta1) * g if p.beta1 > 0 else g
    gap = g * g - slots["v"]
    direction = ops.sign(gap) if p.activation == "sign" else ops.tanh(10 * gap)
    v = slots["v"] + (1 - p.beta2) * direction * g * g
    corrected = lr * ops.sqrt(_one_less_power(p.beta2, t)) / _one_less_power(p.beta1, t)
    rate = corrected / (ops.sqrt(v) + p.epsilon)
    w = _proximal(w - rate * m, rate, p.l1_regularization_strength, p.l2_regularization_strength)
    return w, {"v": v, "m": m} if p.beta1 > 0 else {"v": v}


def sm3_dense(p: SM3Settings, w: Tensor, g: Tensor, slots: Slots, lr: Tensor) -> Update:
    """SM3-II (Anil et al. 2019), with one accumulator for each slice along each axis."""
    axes = range(len(w.shape))
    if len(axes) < 2:
        nu = slots["accumulator"] + g * g
        changed = {"accumulator": nu}
    else:
        covers = [_along(slots[f"accumulator_{axis}"], axis, len(axes)) for axis in axes]
        nu = functools.reduce(ops.minimum, covers) + g * g
        changed = {
            f"accumulator_{axis}": ops.max(nu, axis=[other for other in axes if other != axis])
            for axis in axes
        }
    step = _over_root(g, nu)
    if p.momentum > 0:
        step = changed["momentum"] = p.momentum * slots["momentum"] + (1 - p.momentum) * step
    return w - lr * step, changed


def sm3_sparse(w: Tensor, g: Tensor, slots: Slots, lr: Tensor) -> Update:
    """SM3 for rows of a table: one accumulator a row, and no momentum."""
    ((name, accumulator),) = slots.items()
    rank = len(w.shape)
    nu = _along(accumulator, 0, rank) + g * g
    peak = ops.max(nu, axis=list(range(1, rank)), initial=0) if rank > 1 else nu
    return w - lr * _over_root(g, nu), {name: peak}


def _clip(x: Tensor, low: float | None, high: float | None) -> Tensor:
    x = x if low is None else ops.maximum(x, low)
    return x if high is None else ops.minimum(x, high)


def _proximal(w: Tensor, rate: Tensor, l1: float, l2: float) -> Tensor:
    if l1 > 0:
        w = ops.sign(w) * ops.maximum(ops.abs(w) - rate * l1, 0)
    return w / (1 + rate * l2) if l2 > 0 else w


def _one_less_power(beta: float, t: Tensor) -> Tensor:
    """1 - βᵗ. Subtracting would lose three of float32's seven digits at β = 0.999."""
    return -ops.expm1(t * math.log(beta)) if beta > 0 else ops.ones_like(t)


def _over_root(g: Tensor, nu: Tensor) -> Tensor:
    """g / √ν, and 0 where ν is 0."""
    empty = ops.equal(nu, 0)
    return ops.where(empty, ops.zeros_like(g), g * ops.rsqrt(ops.where(empty, 1, nu)))


def _along(vector: Tensor, axis: int, rank: int) -> Tensor:
    return ops.reshape(vector, [-1 if index == axis else 1 for index in range(rank)])
