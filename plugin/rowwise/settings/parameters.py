"""The table rules' parameters, with the arguments and defaults of the TPU Embedding V1 API."""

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
from rowwise.settings.optimizers import OptimizerSettings, Shape, Slot, yogi_slots

_GRADIENT_LIMITS = ("clip_gradient_min", "clip_gradient_max")


@dataclass(frozen=True)
class Parameters(OptimizerSettings):
    """What every table rule takes. All of it acts on the rows looked up, and on no others.

    Attributes:
        learning_rate: A number, or a Keras schedule.
        clip_weight_min, clip_weight_max: Limits on each weight, applied after the rule.
        weight_decay_factor: The share of a row that is taken off it before the rule.
        multiply_weight_decay_factor_by_learning_rate: Scale that share by the learning rate.
        clip_gradient_min, clip_gradient_max: Limits on each element of the summed gradient.
    """

    _: KW_ONLY
    clip_weight_min: OptionalNumber = None
    clip_weight_max: OptionalNumber = None
    weight_decay_factor: OptionalNotNegative = None
    multiply_weight_decay_factor_by_learning_rate: OptionalFlag = None
    clip_gradient_min: OptionalNumber = None
    clip_gradient_max: OptionalNumber = None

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
    """w -= lr * g. It keeps no slots."""

    @property
    def use_gradient_accumulation(self) -> bool:
        """True exactly when a gradient limit is set: without one, summing changes nothing."""
        return self.clip_gradient_min is not None or self.clip_gradient_max is not None


@dataclass(frozen=True)
class _Accumulating(Parameters):
    """use_gradient_accumulation: Whether a TPU sums repeated ids. Other devices always do."""

    _: KW_ONLY
    use_gradient_accumulation: Flag = True


@dataclass(frozen=True)
class AdagradParameters(_Accumulating):
    """a += g²; w -= lr·g/√a. Its slot is `accumulator`.

    Attributes:
        initial_accumulator: Where `a` starts. Under a mean loss, 1 to 10 over batch_size²
            suits a table; at the default it hardly moves.
    """

    initial_accumulator: Positive = 0.1

    def slots(self, shape: Shape, *, table: bool) -> dict[str, Slot]:
        return {"accumulator": Slot(shape, self.initial_accumulator)}


@dataclass(frozen=True)
class ProximalAdagradParameters(AdagradParameters):
    """Adagrad, and then a proximal step: L1 shrinks weights to exactly 0, and L2 scales them."""

    l1_regularization_strength: NotNegative = 0.0
    l2_regularization_strength: NotNegative = 0.0


@dataclass(frozen=True)
class AdamParameters(_Accumulating):
    """Adam without bias correction. Its slots are `m` and `v`.

    Attributes:
        lazy_adam: Update only the rows looked up. If false, every row is updated in every step,
            with a gradient of 0 for the rest.
        sum_inside_sqrt: Divide by √(v + ε²), and not by √v + ε.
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

    def slots(self, shape: Shape, *, table: bool) -> dict[str, Slot]:
        return {"m": Slot(shape), "v": Slot(shape)}

    @property
    def is_lazy(self) -> bool:
        return self.lazy_adam


@dataclass(frozen=True)
class FtrlParameters(_Accumulating):
    """FTRL-Proximal (McMahan et al. 2013). Its slots are `accumulator` and `linear`.

    Attributes:
        learning_rate_power: How the rate falls with the accumulator. At 0 it is fixed.
        multiply_linear_by_learning_rate: Keep `linear` times the rate, which stays right when
            the rate changes, and allows a rate of 0.
        beta: The paper's β, added to the accumulator's power.
        allow_zero_accumulator: Whether a TPU guards against an accumulator of 0. Other devices
            always do.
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

    def slots(self, shape: Shape, *, table: bool) -> dict[str, Slot]:
        return {"accumulator": Slot(shape, self.initial_accumulator_value), "linear": Slot(shape)}


@dataclass(frozen=True)
class ProximalYogiParameters(_Accumulating):
    """`Yogi`, but lazy, with the hard sign and no bias correction. Its slots are `v` and `m`."""

    slot_switches = ("beta1",)

    learning_rate: Rate = 0.01
    beta1: Decay = 0.9
    beta2: Decay = 0.999
    epsilon: Positive = 1e-3
    l1_regularization_strength: NotNegative = 0.0
    l2_regularization_strength: NotNegative = 0.0
    initial_accumulator_value: NotNegative = 1e-6

    def slots(self, shape: Shape, *, table: bool) -> dict[str, Slot]:
        return yogi_slots(shape, self.beta1, self.initial_accumulator_value)


@dataclass(frozen=True)
class MomentumParameters(_Accumulating):
    """a = μ·a + g; w -= lr·a or, with Nesterov's form, lr·(g + μ·a). Its slot is `momentum`."""

    momentum: NotNegative
    use_nesterov: Flag = False

    def slots(self, shape: Shape, *, table: bool) -> dict[str, Slot]:
        return {"momentum": Slot(shape)}


@dataclass(frozen=True)
class RMSPropParameters(_Accumulating):
    """s = ρ·s + (1-ρ)g²; m = μ·m + lr·g/√(s + ε); w -= m.

    Its slots are `mean_square` and `momentum`.
    """

    rho: Fraction
    momentum: NotNegative
    epsilon: Positive

    def slots(self, shape: Shape, *, table: bool) -> dict[str, Slot]:
        return {"mean_square": Slot(shape), "momentum": Slot(shape)}


@dataclass(frozen=True)
class AdagradMomentumParameters(_Accumulating):
    """Momentum over Adagrad's steps. Its slots are `accumulator` and `momentum`.

    Attributes:
        exponent: A step is g·(a + ε)^(-1/exponent).
        beta2: At 1 the accumulator is a sum of squares, and below that a running mean.
    """

    momentum: NotNegative
    use_nesterov: Flag = False
    exponent: Positive = 2
    beta2: Fraction = 1
    epsilon: Positive = 1e-10

    def slots(self, shape: Shape, *, table: bool) -> dict[str, Slot]:
        return {"accumulator": Slot(shape), "momentum": Slot(shape)}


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
"""By a job's optimizer `type`, which is also the name in a saved Keras model."""
