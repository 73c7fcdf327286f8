"""The update rules for embedding tables, with the arguments of the TPU Embedding V1 API."""

import inspect
from collections.abc import Iterator, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any

from rowwise.settings.checks import (
    Decay,
    Flag,
    Fraction,
    NotNegative,
    NotPositive,
    OptionalFlag,
    OptionalNotNegative,
    OptionalNumber,
    Positive,
    Rate,
)
from rowwise.settings.faults import Fault
from rowwise.settings.optimizers import OptimizerSettings, Shape, SlotSpec, yogi_slots

_GRADIENT_LIMITS = ("clip_gradient_min", "clip_gradient_max")


@dataclass(frozen=True)
class Parameters(OptimizerSettings):
    """The base class of the update rules for embedding tables.

    A step sums the gradients of repeated ids, clips the gradient, decays the weights, runs the
    rule and clips the weights, in that order. It touches only the rows that the batch looked up.

    Args:
        clip_weight_min: The lowest value that a weight may have after the update.
        clip_weight_max: The highest value that a weight may have after the update.
        weight_decay_factor: The fraction of a looked-up row that is subtracted from it before the
            update.
        multiply_weight_decay_factor_by_learning_rate: Whether to multiply that fraction by the
            learning rate.
        clip_gradient_min: The lower limit on each element of the gradient, once repeated ids are
            summed.
        clip_gradient_max: The upper limit on each element of that gradient.
    """

    _: KW_ONLY
    clip_weight_min: OptionalNumber = None
    clip_weight_max: OptionalNumber = None
    weight_decay_factor: OptionalNotNegative = None
    multiply_weight_decay_factor_by_learning_rate: OptionalFlag = None
    clip_gradient_min: OptionalNumber = None
    clip_gradient_max: OptionalNumber = None

    def __init_subclass__(cls, **kwargs: Any) -> None:
        """Fill the base class's arguments into the docstring, so that `help` lists them all."""
        super().__init_subclass__(**kwargs)
        if cls.__doc__:
            base = inspect.cleandoc(cls.__base__.__doc__ or "")
            inherited = base.partition("Args:\n")[2].partition("\n\n")[0].strip()
            cls.__doc__ = inspect.cleandoc(cls.__doc__).replace("{inherited_args}", inherited)

    @classmethod
    def conflicts(cls, values: Mapping[str, Any]) -> Iterator[Fault]:
        for low, high in (("clip_weight_min", "clip_weight_max"), _GRADIENT_LIMITS):
            if None not in (values.get(low), values.get(high)) and values[low] > values[high]:
                yield Fault(
                    (low,),
                    f"{low} ({values[low]}) is above {high} ({values[high]}). "
                    "Swap them, or remove one.",
                )
        limits = [name for name in _GRADIENT_LIMITS if values.get(name) is not None]
        if limits and values.get("use_gradient_accumulation") is False:
            yield Fault(
                ("use_gradient_accumulation",),
                f"Gradient clipping ({', '.join(limits)}) needs gradient accumulation. "
                "Set use_gradient_accumulation to true, or remove the limit.",
            )


@dataclass(frozen=True)
class StochasticGradientDescentParameters(Parameters):
    """Plain gradient descent for embedding tables.

    The update is w -= lr·g, and it keeps no slots. Pass it to `SparseOptimizer`.

    Args:
        learning_rate: The step size: a number, or a Keras schedule.
        {inherited_args}

    Example:
        >>> import keras, rowwise
        >>> rule = rowwise.StochasticGradientDescentParameters(0.1)
        >>> table = keras.Variable([[1.0], [1.0]])
        >>> gradient = keras.ops.array([[0.5], [0.0]])  # Only row 0 was looked up.
        >>> rowwise.SparseOptimizer(rule).apply([gradient], [table])
        >>> print(table.numpy().ravel().round(3))
        [0.95 1.  ]
    """

    @property
    def use_gradient_accumulation(self) -> bool:
        """Whether a gradient limit is set. Without one, summing repeated ids changes nothing."""
        return self.clip_gradient_min is not None or self.clip_gradient_max is not None


@dataclass(frozen=True)
class _Accumulating(Parameters):
    """A rule whose result depends on whether the gradients of repeated ids are summed first.

    Args:
        use_gradient_accumulation: Whether a TPU sums the gradients of an id that repeats within a
            batch. Other devices always do. Gradient clipping needs it. It is unrelated to Keras'
            `gradient_accumulation_steps`.
        {inherited_args}
    """

    _: KW_ONLY
    use_gradient_accumulation: Flag = True


@dataclass(frozen=True)
class AdagradParameters(_Accumulating):
    """Adagrad for embedding tables: rarely seen rows take larger steps.

    The update is a += g²; w -= lr·g/√a, with no epsilon. Its slot is `accumulator`. Pass it to
    `SparseOptimizer`.

    Args:
        learning_rate: The step size: a number, or a Keras schedule.
        initial_accumulator: The initial value of `a`, above 0. Under a mean loss, 1 to 10 divided
            by batch_size² suits a table. At the default, a table hardly moves.
        {inherited_args}

    Example:
        >>> import keras, rowwise
        >>> rule = rowwise.AdagradParameters(0.1, initial_accumulator=0.1)
        >>> table = keras.Variable([[1.0], [1.0]])
        >>> gradient = keras.ops.array([[0.5], [0.0]])  # Only row 0 was looked up.
        >>> rowwise.SparseOptimizer(rule).apply([gradient], [table])
        >>> print(table.numpy().ravel().round(3))
        [0.915 1.   ]
    """

    initial_accumulator: Positive = 0.1

    def slots(self, shape: Shape, *, table: bool) -> dict[str, SlotSpec]:
        return {"accumulator": SlotSpec(shape, self.initial_accumulator)}


@dataclass(frozen=True)
class ProximalAdagradParameters(AdagradParameters):
    """Adagrad with L1 and L2 regularization, for embedding tables.

    The update is a += g²; e = lr/√a; w = soft(w - e·g, e·l1)/(1 + e·l2), where soft(x, c) moves x
    towards 0 by c and stops there. Its slot is `accumulator`. Pass it to `SparseOptimizer`.

    Args:
        l1_regularization_strength: The L1 penalty, which shrinks small weights to exactly 0.
        l2_regularization_strength: The L2 penalty, which scales the weights down.
        {inherited_args}

    Example:
        >>> import keras, rowwise
        >>> rule = rowwise.ProximalAdagradParameters(0.1, l1_regularization_strength=0.5)
        >>> table = keras.Variable([[1.0], [1.0]])
        >>> gradient = keras.ops.array([[0.5], [0.0]])  # Only row 0 was looked up.
        >>> rowwise.SparseOptimizer(rule).apply([gradient], [table])
        >>> print(table.numpy().ravel().round(3))
        [0.831 1.   ]
    """

    l1_regularization_strength: NotNegative = 0.0
    l2_regularization_strength: NotNegative = 0.0


@dataclass(frozen=True)
class AdamParameters(_Accumulating):
    """Adam for embedding tables, without bias correction.

    The update is m = β1·m + (1-β1)g; v = β2·v + (1-β2)g²; w -= lr·m/√(v + ε²). Its slots are `m`
    and `v`. Pass it to `SparseOptimizer`.

    Args:
        learning_rate: The step size: a number, or a Keras schedule.
        beta1: The decay rate of the first moment, `m`.
        beta2: The decay rate of the second moment, `v`.
        epsilon: ε, a small number that keeps the divisor above 0.
        lazy_adam: Whether to update only the rows that were looked up. If false, each step updates
            every row, with a gradient of 0 for the rest, and needs `use_gradient_accumulation`.
        sum_inside_sqrt: Whether to divide by √(v + ε²). If false, the divisor is √v + ε.
        {inherited_args}

    Example:
        >>> import keras, rowwise
        >>> rule = rowwise.AdamParameters(0.01, beta1=0.9)
        >>> table = keras.Variable([[1.0], [1.0]])
        >>> gradient = keras.ops.array([[0.5], [0.0]])  # Only row 0 was looked up.
        >>> rowwise.SparseOptimizer(rule).apply([gradient], [table])
        >>> print(table.numpy().ravel().round(3))
        [0.968 1.   ]
    """

    beta1: Decay = 0.9
    beta2: Decay = 0.999
    epsilon: Positive = 1e-8
    lazy_adam: Flag = True
    sum_inside_sqrt: Flag = True

    @classmethod
    def conflicts(cls, values: Mapping[str, Any]) -> Iterator[Fault]:
        yield from super().conflicts(values)
        if values.get("lazy_adam") is False and values.get("use_gradient_accumulation") is False:
            yield Fault(
                ("lazy_adam",),
                "Adam that is not lazy needs gradient accumulation. Set lazy_adam or "
                "use_gradient_accumulation to true.",
            )

    def slots(self, shape: Shape, *, table: bool) -> dict[str, SlotSpec]:
        return {"m": SlotSpec(shape), "v": SlotSpec(shape)}

    @property
    def is_lazy(self) -> bool:
        return self.lazy_adam


@dataclass(frozen=True)
class FtrlParameters(_Accumulating):
    """FTRL-Proximal (McMahan et al. 2013) for embedding tables.

    It computes each weight afresh from two slots: `accumulator`, the sum of squared gradients, and
    `linear`, an adjusted sum of gradients. With an L1 penalty, many weights become exactly 0. Pass
    it to `SparseOptimizer`.

    Args:
        learning_rate: The step size: a number, or a Keras schedule. A rate of 0 needs
            `multiply_linear_by_learning_rate`.
        learning_rate_power: The power of the accumulator that scales the rate, 0 or less. At 0 the
            rate is fixed.
        initial_accumulator_value: The initial value of `accumulator`.
        l1_regularization_strength: The L1 penalty, which shrinks small weights to exactly 0.
        l2_regularization_strength: The L2 penalty, which scales the weights down.
        multiply_linear_by_learning_rate: Whether `linear` is stored multiplied by the rate. That
            stays correct when the rate changes, and allows a rate of 0.
        beta: The paper's β, which is added to the accumulator's power to damp the first steps.
        allow_zero_accumulator: Whether a TPU guards against an accumulator of 0. Other devices
            always do.
        {inherited_args}

    Example:
        >>> import keras, rowwise
        >>> rule = rowwise.FtrlParameters(0.1, l1_regularization_strength=0.01)
        >>> table = keras.Variable([[1.0], [1.0]])
        >>> gradient = keras.ops.array([[0.5], [0.0]])  # Only row 0 was looked up.
        >>> rowwise.SparseOptimizer(rule).apply([gradient], [table])
        >>> print(table.numpy().ravel().round(3))
        [0.379 1.   ]
    """

    slot_switches = ("multiply_linear_by_learning_rate",)

    learning_rate_power: NotPositive = -0.5
    initial_accumulator_value: NotNegative = 0.1
    l1_regularization_strength: NotNegative = 0.0
    l2_regularization_strength: NotNegative = 0.0
    _: KW_ONLY
    multiply_linear_by_learning_rate: Flag = False
    beta: NotNegative = 0.0
    allow_zero_accumulator: Flag = False

    @classmethod
    def conflicts(cls, values: Mapping[str, Any]) -> Iterator[Fault]:
        yield from super().conflicts(values)
        if values.get("learning_rate") == 0 and not values.get("multiply_linear_by_learning_rate"):
            yield Fault(
                ("learning_rate",),
                "FTRL divides by learning_rate. Raise it above 0, or set "
                "multiply_linear_by_learning_rate to true.",
            )

    def slots(self, shape: Shape, *, table: bool) -> dict[str, SlotSpec]:
        return {
            "accumulator": SlotSpec(shape, self.initial_accumulator_value),
            "linear": SlotSpec(shape),
        }


@dataclass(frozen=True)
class ProximalYogiParameters(_Accumulating):
    """Yogi (Zaheer et al. 2018) with L1 and L2 regularization, for embedding tables.

    Unlike the `Yogi` optimizer, it is always lazy, always uses the hard sign, and has no bias
    correction. Its slots are `v` and, if `beta1` is above 0, `m`. Pass it to `SparseOptimizer`.

    Args:
        learning_rate: The step size: a number, or a Keras schedule.
        beta1: The decay rate of the first moment, `m`.
        beta2: How slowly the second moment, `v`, moves: each step changes it by (1-β2)g².
        epsilon: A small number that is added to √v, to keep the divisor above 0.
        l1_regularization_strength: The L1 penalty, which shrinks small weights to exactly 0.
        l2_regularization_strength: The L2 penalty, which scales the weights down.
        initial_accumulator_value: The initial value of `v`.
        {inherited_args}

    Example:
        >>> import keras, rowwise
        >>> rule = rowwise.ProximalYogiParameters(learning_rate=0.01)
        >>> table = keras.Variable([[1.0], [1.0]])
        >>> gradient = keras.ops.array([[0.5], [0.0]])  # Only row 0 was looked up.
        >>> rowwise.SparseOptimizer(rule).apply([gradient], [table])
        >>> print(table.numpy().ravel().round(3))
        [0.97 1.  ]
    """

    slot_switches = ("beta1",)

    learning_rate: Rate = 0.01
    beta1: Decay = 0.9
    beta2: Decay = 0.999
    epsilon: Positive = 1e-3
    l1_regularization_strength: NotNegative = 0.0
    l2_regularization_strength: NotNegative = 0.0
    initial_accumulator_value: NotNegative = 1e-6

    def slots(self, shape: Shape, *, table: bool) -> dict[str, SlotSpec]:
        return yogi_slots(shape, self.beta1, self.initial_accumulator_value)


@dataclass(frozen=True)
class MomentumParameters(_Accumulating):
    """Gradient descent with momentum, for embedding tables.

    The update is a = μ·a + g; w -= lr·a or, in Nesterov's form, w -= lr·(g + μ·a). Its slot is
    `momentum`. Pass it to `SparseOptimizer`.

    Args:
        learning_rate: The step size: a number, or a Keras schedule.
        momentum: μ, the fraction of the previous velocity that is kept.
        use_nesterov: Whether to use Nesterov's form, which looks one step ahead.
        {inherited_args}

    Example:
        >>> import keras, rowwise
        >>> rule = rowwise.MomentumParameters(0.1, momentum=0.9, use_nesterov=True)
        >>> table = keras.Variable([[1.0], [1.0]])
        >>> gradient = keras.ops.array([[0.5], [0.0]])  # Only row 0 was looked up.
        >>> rowwise.SparseOptimizer(rule).apply([gradient], [table])
        >>> print(table.numpy().ravel().round(3))
        [0.905 1.   ]
    """

    momentum: NotNegative
    use_nesterov: Flag = False

    def slots(self, shape: Shape, *, table: bool) -> dict[str, SlotSpec]:
        return {"momentum": SlotSpec(shape)}


@dataclass(frozen=True)
class RMSPropParameters(_Accumulating):
    """RMSProp for embedding tables.

    The update is s = ρ·s + (1-ρ)g²; m = μ·m + lr·g/√(s + ε); w -= m. Its slots are `mean_square`
    and `momentum`. Pass it to `SparseOptimizer`.

    Args:
        learning_rate: The step size: a number, or a Keras schedule.
        rho: ρ, the decay rate of the mean of squared gradients.
        momentum: μ, the fraction of the previous velocity that is kept.
        epsilon: ε, a small number that keeps the divisor above 0.
        {inherited_args}

    Example:
        >>> import keras, rowwise
        >>> rule = rowwise.RMSPropParameters(0.01, rho=0.9, momentum=0.0, epsilon=1e-7)
        >>> table = keras.Variable([[1.0], [1.0]])
        >>> gradient = keras.ops.array([[0.5], [0.0]])  # Only row 0 was looked up.
        >>> rowwise.SparseOptimizer(rule).apply([gradient], [table])
        >>> print(table.numpy().ravel().round(3))
        [0.968 1.   ]
    """

    rho: Fraction
    momentum: NotNegative
    epsilon: Positive

    def slots(self, shape: Shape, *, table: bool) -> dict[str, SlotSpec]:
        return {"mean_square": SlotSpec(shape), "momentum": SlotSpec(shape)}


@dataclass(frozen=True)
class AdagradMomentumParameters(_Accumulating):
    """Adagrad with momentum, for embedding tables.

    The update is a += g²; s = g·(a + ε)^(-1/exponent); m = μ·m + s; w -= lr·m or, in Nesterov's
    form, w -= lr·(μ·m + s). Its slots are `accumulator` and `momentum`. Pass it to
    `SparseOptimizer`.

    Args:
        learning_rate: The step size: a number, or a Keras schedule.
        momentum: μ, the fraction of the previous velocity that is kept.
        use_nesterov: Whether to use Nesterov's form, which looks one step ahead.
        exponent: Which root of the accumulator divides the gradient. 2 is the square root.
        beta2: At 1, the accumulator is a sum of squared gradients. Below 1, it is their moving
            average, with this decay rate.
        epsilon: ε, a small number that keeps the divisor above 0.
        {inherited_args}

    Example:
        >>> import keras, rowwise
        >>> rule = rowwise.AdagradMomentumParameters(0.1, momentum=0.9)
        >>> table = keras.Variable([[1.0], [1.0]])
        >>> gradient = keras.ops.array([[0.5], [0.0]])  # Only row 0 was looked up.
        >>> rowwise.SparseOptimizer(rule).apply([gradient], [table])
        >>> print(table.numpy().ravel().round(3))
        [0.9 1. ]
    """

    momentum: NotNegative
    use_nesterov: Flag = False
    exponent: Positive = 2
    beta2: Fraction = 1
    epsilon: Positive = 1e-10

    def slots(self, shape: Shape, *, table: bool) -> dict[str, SlotSpec]:
        return {"accumulator": SlotSpec(shape), "momentum": SlotSpec(shape)}


PARAMETERS: Mapping[str, type[Parameters]] = {
    "sparse_sgd": StochasticGradientDescentParameters,
    "sparse_adagrad": AdagradParameters,
    "sparse_proximal_adagrad": ProximalAdagradParameters,
    "sparse_adam": AdamParameters,
    "sparse_ftrl": FtrlParameters,
    "sparse_proximal_yogi": ProximalYogiParameters,
    "sparse_momentum": MomentumParameters,
    "sparse_rmsprop": RMSPropParameters,
    "sparse_adagrad_momentum": AdagradMomentumParameters,
}
"""Each rule by its optimizer `type` in a job, which is also its name in a saved Keras model."""
