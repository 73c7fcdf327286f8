"""The table rules' parameters, with the arguments and defaults of the TPU Embedding V1 API."""

from collections.abc import Iterator, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any

from rowwise.settings.checks import (
    Fault,
    Flag,
    OptionalFlag,
    OptionalNotNegative,
    OptionalNumber,
    Positive,
)
from rowwise.settings.optimizers import OptimizerSettings, Shape, Slot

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
                    low,
                    f"{low} ({values[low]}) is above {high} ({values[high]}). "
                    "Swap them, or remove one.",
                )
        limits = [name for name in _GRADIENT_LIMITS if values.get(name) is not None]
        if limits and values.get("use_gradient_accumulation") is False:
            yield Fault(
                "use_gradient_accumulation",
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
class AdagradParameters(Parameters):
    """a += g²; w -= lr * g / √a. Its slot is `accumulator`.

    Attributes:
        initial_accumulator: Where `a` starts. Under a mean loss, 1 to 10 over batch_size²
            suits a table; at the default it hardly moves.
        use_gradient_accumulation: Whether a TPU sums repeated ids. Other devices always do.
    """

    initial_accumulator: Positive = 0.1
    use_gradient_accumulation: Flag = True

    def slots(self, shape: Shape, *, table: bool) -> dict[str, Slot]:
        return {"accumulator": Slot(shape, self.initial_accumulator)}


PARAMETERS: Mapping[str, type[Parameters]] = {
    "sparse_sgd": StochasticGradientDescentParameters,
    "sparse_adagrad": AdagradParameters,
}
"""By a job's optimizer `type`, which is also the name in a saved Keras model."""
