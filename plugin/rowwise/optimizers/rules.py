"""The mathematics of the optimizers, as pure functions.

A rule takes its settings `p`, the weights `w`, their gradient `g`, their `slots` and the learning
rate `lr`. It returns the new weights and the slots that it changed. It works alike on a whole
variable and on a few gathered rows.
"""

import functools
import math
from collections.abc import Callable, Mapping

from keras import ops

from rowwise.backends.portable import Tensor
from rowwise.settings.optimizers import YogiSettings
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
    """Take a step of plain gradient descent."""
    return w - lr * g, {}


def adagrad(p: Parameters, w: Tensor, g: Tensor, slots: Slots, lr: Tensor) -> Update:
    """Take an Adagrad step (Duchi et al. 2011), with no epsilon."""
    a = slots["accumulator"] + g * g
    return w - lr * _divide_by_root(g, a), {"accumulator": a}


def proximal_adagrad(
    p: ProximalAdagradParameters, w: Tensor, g: Tensor, slots: Slots, lr: Tensor
) -> Update:
    """Take an Adagrad step, and then a proximal step for the L1 and L2 penalties."""
    a = slots["accumulator"] + g * g
    rate = lr * _divide_by_root(ops.ones_like(a), a)
    return _proximal(p, w - rate * g, rate), {"accumulator": a}


def adam(p: AdamParameters, w: Tensor, g: Tensor, slots: Slots, lr: Tensor) -> Update:
    """Take an Adam step (Kingma and Ba 2015), with no bias correction."""
    m = p.beta1 * slots["m"] + (1 - p.beta1) * g
    v = p.beta2 * slots["v"] + (1 - p.beta2) * g * g
    step = (
        _divide_by_root(m, v + p.epsilon**2) if p.sum_inside_sqrt else m / (ops.sqrt(v) + p.epsilon)
    )
    return w - lr * step, {"m": m, "v": v}


def ftrl(p: FtrlParameters, w: Tensor, g: Tensor, slots: Slots, lr: Tensor) -> Update:
    """Take an FTRL-Proximal step (McMahan et al. 2013)."""

    def power(n: Tensor) -> Tensor:
        return ops.sqrt(n) if p.learning_rate_power == -0.5 else n**-p.learning_rate_power

    n = slots["accumulator"] + g * g
    pull = (power(n) - power(slots["accumulator"])) * w
    if p.multiply_linear_by_learning_rate:
        z = scaled = slots["linear"] + lr * g - pull
    else:
        # A schedule may pass through 0. The weights then stay, and `linear` takes only g.
        z = slots["linear"] + g - _safe_divide(pull, lr)
        scaled = lr * z
    curvature = power(n) + p.beta + 2 * lr * p.l2_regularization_strength
    solved = -_safe_divide(_soft_threshold(scaled, lr * p.l1_regularization_strength), curvature)
    if not p.multiply_linear_by_learning_rate:
        solved = ops.where(ops.equal(lr, 0), w, solved)
    return solved, {"accumulator": n, "linear": z}


def proximal_yogi(
    p: ProximalYogiParameters | YogiSettings, w: Tensor, g: Tensor, slots: Slots, lr: Tensor
) -> Update:
    """Take a Yogi step (Zaheer et al. 2018) with no bias correction, and a proximal step."""
    m = p.beta1 * slots["m"] + (1 - p.beta1) * g if p.beta1 > 0 else g
    gap = g * g - slots["v"]
    is_smooth = isinstance(p, YogiSettings) and p.activation == "tanh"
    v = slots["v"] + (1 - p.beta2) * (ops.tanh(10 * gap) if is_smooth else ops.sign(gap)) * g * g
    rate = lr / (ops.sqrt(v) + p.epsilon)
    return _proximal(p, w - rate * m, rate), {"v": v, "m": m} if p.beta1 > 0 else {"v": v}


def momentum(p: MomentumParameters, w: Tensor, g: Tensor, slots: Slots, lr: Tensor) -> Update:
    """Take a step with classical or Nesterov's momentum."""
    a = p.momentum * slots["momentum"] + g
    return w - lr * (g + p.momentum * a if p.use_nesterov else a), {"momentum": a}


def rmsprop(p: RMSPropParameters, w: Tensor, g: Tensor, slots: Slots, lr: Tensor) -> Update:
    """Take an RMSProp step, with momentum over the scaled gradients."""
    s = p.rho * slots["mean_square"] + (1 - p.rho) * g * g
    m = p.momentum * slots["momentum"] + lr * g * ops.rsqrt(s + p.epsilon)
    return w - m, {"mean_square": s, "momentum": m}


def adagrad_momentum(
    p: AdagradMomentumParameters, w: Tensor, g: Tensor, slots: Slots, lr: Tensor
) -> Update:
    """Take a step with momentum over Adagrad's scaled gradients."""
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
    """Return the bias-corrected rate at step `t`, counted from 1.

    TensorFlow Addons' Yogi is `proximal_yogi` at this rate.
    """
    return lr * ops.sqrt(_one_minus_power(p.beta2, t)) / _one_minus_power(p.beta1, t)


def sm3_dense(momentum: Tensor, w: Tensor, g: Tensor, slots: Slots, lr: Tensor) -> Update:
    """Take an SM3-II step (Anil et al. 2019), with an accumulator for each slice of each axis."""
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
    step = _divide_by_root(g, nu)
    if "momentum" in slots:
        step = changed["momentum"] = momentum * slots["momentum"] + (1 - momentum) * step
    return w - lr * step, changed


def sm3_sparse(w: Tensor, g: Tensor, slots: Slots, lr: Tensor) -> Update:
    """Take an SM3 step on rows of a table, with one accumulator a row and no momentum."""
    ((name, accumulator),) = slots.items()
    rank = len(w.shape)
    nu = _along(accumulator, 0, rank) + g * g
    # Keras' `max` takes no rows only with `initial`, which on PyTorch makes a tensor on the CPU.
    if w.shape[0] == 0:
        return w, {name: accumulator}
    peak = ops.max(nu, axis=list(range(1, rank))) if rank > 1 else nu
    return w - lr * _divide_by_root(g, nu), {name: peak}


def _clip(x: Tensor, low: float | None, high: float | None) -> Tensor:
    x = x if low is None else ops.maximum(x, low)
    return x if high is None else ops.minimum(x, high)


def _soft_threshold(x: Tensor, threshold: Tensor) -> Tensor:
    """Move x towards 0 by `threshold`, and stop at 0."""
    return ops.sign(x) * ops.maximum(ops.abs(x) - threshold, 0)


def _proximal(
    p: ProximalAdagradParameters | ProximalYogiParameters | YogiSettings, w: Tensor, rate: Tensor
) -> Tensor:
    """Apply the L1 and L2 penalties to updated weights, at each weight's own rate."""
    l1, l2 = p.l1_regularization_strength, p.l2_regularization_strength
    w = _soft_threshold(w, rate * l1) if l1 > 0 else w
    return w / (1 + rate * l2) if l2 > 0 else w


def _safe_divide(x: Tensor, divisor: Tensor) -> Tensor:
    """Return x / divisor, or 0 where the divisor is 0."""
    empty = ops.equal(divisor, 0)
    return ops.where(empty, ops.zeros_like(x), x / ops.where(empty, 1, divisor))


def _one_minus_power(beta: float, t: Tensor) -> Tensor:
    """Return 1 - βᵗ. Subtracting would lose three of float32's seven digits at β = 0.999."""
    return -ops.expm1(t * math.log(beta)) if beta > 0 else ops.ones_like(t)


def _divide_by_root(g: Tensor, nu: Tensor) -> Tensor:
    """Return g / √ν, or 0 where ν is 0."""
    empty = ops.equal(nu, 0)
    return ops.where(empty, ops.zeros_like(g), g * ops.rsqrt(ops.where(empty, 1, nu)))


def _along(vector: Tensor, axis: int, rank: int) -> Tensor:
    """Reshape a vector so that it broadcasts along one axis."""
    return ops.reshape(vector, [-1 if index == axis else 1 for index in range(rank)])
