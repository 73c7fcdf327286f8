"""The mathematics: each rule is a pure function of weights, their gradient and their slots.

A rule neither knows nor cares whether it is given a whole variable or a few gathered rows. It
returns the new weights and the slots that it changed.
"""

import functools
import math
from collections.abc import Callable, Mapping

from keras import ops

from rowwise.backends.portable import Tensor
from rowwise.settings.optimizers import SM3Settings, YogiSettings
from rowwise.settings.parameters import (
    AdagradMomentumParameters,
    AdagradParameters,
    AdamParameters,
    FtrlParameters,
    MomentumParameters,
    Parameters,
    ProximalAdagradParameters,
    ProximalYogiParameters,
    RMSPropParameters,
    StochasticGradientDescentParameters,
)

Slots = dict[str, Tensor]
Update = tuple[Tensor, Slots]


def sgd(p: Parameters, w: Tensor, g: Tensor, slots: Slots, lr: Tensor) -> Update:
    return w - lr * g, {}


def adagrad(p: Parameters, w: Tensor, g: Tensor, slots: Slots, lr: Tensor) -> Update:
    a = slots["accumulator"] + g * g
    return w - lr * _over_root(g, a), {"accumulator": a}


def proximal_adagrad(
    p: ProximalAdagradParameters, w: Tensor, g: Tensor, slots: Slots, lr: Tensor
) -> Update:
    a = slots["accumulator"] + g * g
    rate = lr * _over_root(ops.ones_like(a), a)
    return _proximal(p, w - rate * g, rate), {"accumulator": a}


def adam(p: AdamParameters, w: Tensor, g: Tensor, slots: Slots, lr: Tensor) -> Update:
    m = p.beta1 * slots["m"] + (1 - p.beta1) * g
    v = p.beta2 * slots["v"] + (1 - p.beta2) * g * g
    step = _over_root(m, v + p.epsilon**2) if p.sum_inside_sqrt else m / (ops.sqrt(v) + p.epsilon)
    return w - lr * step, {"m": m, "v": v}


def ftrl(p: FtrlParameters, w: Tensor, g: Tensor, slots: Slots, lr: Tensor) -> Update:
    def power(n: Tensor) -> Tensor:
        return ops.sqrt(n) if p.learning_rate_power == -0.5 else n**-p.learning_rate_power

    n = slots["accumulator"] + g * g
    pull = (power(n) - power(slots["accumulator"])) * w
    if p.multiply_linear_by_learning_rate:
        z = scaled = slots["linear"] + lr * g - pull
    else:
        # A schedule may pass through 0. The weights then stay, and `linear` takes only g.
        z = slots["linear"] + g - _over(pull, lr)
        scaled = lr * z
    curvature = power(n) + p.beta + 2 * lr * p.l2_regularization_strength
    solved = -_over(_soft(scaled, lr * p.l1_regularization_strength), curvature)
    if not p.multiply_linear_by_learning_rate:
        solved = ops.where(ops.equal(lr, 0), w, solved)
    return solved, {"accumulator": n, "linear": z}


def proximal_yogi(
    p: ProximalYogiParameters | YogiSettings, w: Tensor, g: Tensor, slots: Slots, lr: Tensor
) -> Update:
    m = p.beta1 * slots["m"] + (1 - p.beta1) * g if p.beta1 > 0 else g
    gap = g * g - slots["v"]
    is_smooth = isinstance(p, YogiSettings) and p.activation == "tanh"
    v = slots["v"] + (1 - p.beta2) * (ops.tanh(10 * gap) if is_smooth else ops.sign(gap)) * g * g
    rate = lr / (ops.sqrt(v) + p.epsilon)
    return _proximal(p, w - rate * m, rate), {"v": v, "m": m} if p.beta1 > 0 else {"v": v}


def momentum(p: MomentumParameters, w: Tensor, g: Tensor, slots: Slots, lr: Tensor) -> Update:
    a = p.momentum * slots["momentum"] + g
    return w - lr * (g + p.momentum * a if p.use_nesterov else a), {"momentum": a}


def rmsprop(p: RMSPropParameters, w: Tensor, g: Tensor, slots: Slots, lr: Tensor) -> Update:
    s = p.rho * slots["mean_square"] + (1 - p.rho) * g * g
    m = p.momentum * slots["momentum"] + lr * g * ops.rsqrt(s + p.epsilon)
    return w - m, {"mean_square": s, "momentum": m}


def adagrad_momentum(
    p: AdagradMomentumParameters, w: Tensor, g: Tensor, slots: Slots, lr: Tensor
) -> Update:
    a = p.beta2 * slots["accumulator"] + (1 if p.beta2 == 1 else 1 - p.beta2) * g * g
    s = g * (ops.rsqrt(a + p.epsilon) if p.exponent == 2 else (a + p.epsilon) ** (-1 / p.exponent))
    m = p.momentum * slots["momentum"] + s
    return w - lr * (p.momentum * m + s if p.use_nesterov else m), {"accumulator": a, "momentum": m}


_TABLE_RULES: Mapping[type[Parameters], Callable[..., Update]] = {
    StochasticGradientDescentParameters: sgd,
    AdagradParameters: adagrad,
    ProximalAdagradParameters: proximal_adagrad,
    AdamParameters: adam,
    FtrlParameters: ftrl,
    ProximalYogiParameters: proximal_yogi,
    MomentumParameters: momentum,
    RMSPropParameters: rmsprop,
    AdagradMomentumParameters: adagrad_momentum,
}


def table_rule(p: Parameters, w: Tensor, g: Tensor, slots: Slots, lr: Tensor) -> Update:
    """Clip the gradient, decay, run the rule that `p` belongs to, and clip the weights."""
    g = _clip(g, p.clip_gradient_min, p.clip_gradient_max)
    if p.weight_decay_factor:
        scale = lr if p.multiply_weight_decay_factor_by_learning_rate else 1.0
        w = w - p.weight_decay_factor * scale * w
    w, slots = _TABLE_RULES[type(p)](p, w, g, slots, lr)
    return _clip(w, p.clip_weight_min, p.clip_weight_max), slots


def yogi_rate(p: YogiSettings, lr: Tensor, t: Tensor) -> Tensor:
    """The bias correction of TensorFlow Addons' Yogi, which is `proximal_yogi` at this rate."""
    return lr * ops.sqrt(_one_less_power(p.beta2, t)) / _one_less_power(p.beta1, t)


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
    # Keras' `max` needs `initial` to take no rows, and then loses the shape on PyTorch.
    peak = ops.max(nu, axis=list(range(1, rank)), initial=0) if rank > 1 else nu
    peak = ops.broadcast_to(peak, ops.shape(accumulator))
    return w - lr * _over_root(g, nu), {name: peak}


def _clip(x: Tensor, low: float | None, high: float | None) -> Tensor:
    x = x if low is None else ops.maximum(x, low)
    return x if high is None else ops.minimum(x, high)


def _soft(x: Tensor, threshold: Tensor) -> Tensor:
    return ops.sign(x) * ops.maximum(ops.abs(x) - threshold, 0)


def _proximal(
    p: ProximalAdagradParameters | ProximalYogiParameters | YogiSettings, w: Tensor, rate: Tensor
) -> Tensor:
    l1, l2 = p.l1_regularization_strength, p.l2_regularization_strength
    w = _soft(w, rate * l1) if l1 > 0 else w
    return w / (1 + rate * l2) if l2 > 0 else w


def _over(x: Tensor, divisor: Tensor) -> Tensor:
    """x / divisor, and 0 where that is 0."""
    empty = ops.equal(divisor, 0)
    return ops.where(empty, ops.zeros_like(x), x / ops.where(empty, 1, divisor))


def _one_less_power(beta: float, t: Tensor) -> Tensor:
    """1 - βᵗ. Subtracting would lose three of float32's seven digits at β = 0.999."""
    return -ops.expm1(t * math.log(beta)) if beta > 0 else ops.ones_like(t)


def _over_root(g: Tensor, nu: Tensor) -> Tensor:
    """g / √ν, and 0 where ν is 0."""
    empty = ops.equal(nu, 0)
    return ops.where(empty, ops.zeros_like(g), g * ops.rsqrt(ops.where(empty, 1, nu)))


def _along(vector: Tensor, axis: int, rank: int) -> Tensor:
    return ops.reshape(vector, [-1 if index == axis else 1 for index in range(rank)])
