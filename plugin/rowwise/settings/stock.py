"""The arguments of Keras' own optimizers, so that a job can be checked without Keras.

Each class is named after its optimizer. Keras documents what the arguments mean. A test checks
that the arguments, defaults and slot sizes equal Keras'.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, ClassVar

from rowwise.settings.checks import (
    Decay,
    Flag,
    Fraction,
    NotNegative,
    NotPositive,
    Number,
    OptionalNotNegative,
    OptionalPositive,
    Positive,
    Rate,
    number,
    whole,
)
from rowwise.settings.optimizers import KerasOptimizerSettings, Shape, SlotSpec

PositiveFraction = Annotated[float, number("a number above 0 and up to 1", lambda x: 0 < x <= 1)]
settings = dataclass(frozen=True, kw_only=True)


@settings
class StockSettings(KerasOptimizerSettings):
    """The settings of an optimizer that ships with Keras. Each step updates whole tables."""

    fixed_slots: ClassVar[int] = 2
    """How many slots a variable always has. Each of the `slot_switches` may add one."""

    learning_rate: Rate = 0.001

    @property
    def copies(self) -> int:
        """The most slots of a variable's own size that the optimizer keeps."""
        return self.fixed_slots + sum(self.slot_choices().values())

    def slots(self, shape: Shape, *, table: bool) -> dict[str, SlotSpec]:
        return {f"slot_{index}": SlotSpec(shape) for index in range(self.copies)}

    @property
    def local_to_row(self) -> bool:
        return False

    @property
    def whole_variable_argument(self) -> str | None:
        uses_norms = isinstance(self, Adafactor | Lamb | Muon)
        return "type" if uses_norms else super().whole_variable_argument

    @property
    def walks_table(self) -> bool:
        return True


@settings
class Adadelta(StockSettings):
    """Adadelta: steps scaled by moving averages of squared gradients and squared steps."""

    rho: Fraction = 0.95
    """The decay rate of both moving averages."""
    epsilon: Positive = 1e-7
    """A small number that keeps the divisor above 0."""


@settings
class Adafactor(StockSettings):
    """Adafactor: a second moment that is factored into rows and columns."""

    beta_2_decay: NotPositive = -0.8
    """The power of the step count that sets the second moment's decay rate."""
    epsilon_1: Positive = 1e-30
    """A small number that is added to the squared gradient."""
    epsilon_2: Positive = 1e-3
    """The least scale of a step, for a variable whose weights are near 0."""
    clip_threshold: Positive = 1.0
    """The limit on an update's root mean square."""
    relative_step: Flag = True
    """Whether to cap the learning rate at 1/√step."""


@settings
class Adagrad(StockSettings):
    """Adagrad: steps scaled by each weight's sum of squared gradients."""

    fixed_slots = 1

    initial_accumulator_value: NotNegative = 0.1
    """The initial value of that sum."""
    epsilon: Positive = 1e-7
    """A small number that keeps the divisor above 0."""


@settings
class _Moments(StockSettings):
    """The arguments that Adam and its variants share."""

    beta_1: Decay = 0.9
    """The decay rate of the first moment."""
    beta_2: Decay = 0.999
    """The decay rate of the second moment."""
    epsilon: Positive = 1e-7
    """A small number that keeps the divisor above 0."""


@settings
class Adam(_Moments):
    """Adam: momentum scaled by a moving average of squared gradients."""

    slot_switches = ("amsgrad",)

    amsgrad: Flag = False
    """Whether to divide by the largest second moment so far, which takes one more slot."""


@settings
class AdamW(Adam):
    """Adam with decoupled weight decay."""

    weight_decay: NotNegative = 0.004


@settings
class Adamax(_Moments):
    """Adam with the infinity norm in place of the second moment."""


@settings
class Ftrl(StockSettings):
    """FTRL-Proximal, which computes each weight from sums of its gradients."""

    learning_rate_power: NotPositive = -0.5
    """The power of the accumulator that scales the rate. At 0 the rate is fixed."""
    initial_accumulator_value: NotNegative = 0.1
    """The initial value of the sum of squared gradients."""
    l1_regularization_strength: NotNegative = 0.0
    """The L1 penalty, which shrinks small weights to exactly 0."""
    l2_regularization_strength: NotNegative = 0.0
    """The L2 penalty, which stabilizes the weights."""
    l2_shrinkage_regularization_strength: NotNegative = 0.0
    """An L2 penalty that is added to the gradient instead."""
    beta: NotNegative = 0.0
    """The paper's β, which damps the first steps."""


@settings
class Lamb(_Moments):
    """LAMB: Adam's step, rescaled by the norm of each variable."""


@settings
class Lion(StockSettings):
    """Lion: steps of one size, in the direction of the momentum's sign."""

    fixed_slots = 1

    beta_1: PositiveFraction = 0.9
    """The momentum's weight against the gradient's, in the direction of a step."""
    beta_2: Decay = 0.99
    """The decay rate of the momentum."""


@settings
class Muon(StockSettings):
    """Muon: orthogonalized momentum for matrices, and AdamW for the other variables."""

    slot_switches = ("exclude_embeddings",)
    refused: ClassVar[Mapping[str, str]] = {
        **StockSettings.refused,
        "exclude_layers": "give those variables to an adamw optimizer instead.",
    }

    weight_decay: OptionalNotNegative = 0.004
    adam_beta_1: Decay = 0.9
    """The decay rate of AdamW's first moment."""
    adam_beta_2: Decay = 0.999
    """The decay rate of AdamW's second moment."""
    adam_weight_decay: OptionalNotNegative = 0.004
    """The weight decay of the variables that AdamW updates."""
    adam_lr_ratio: NotNegative = 1
    """AdamW's learning rate, as a multiple of `learning_rate`."""
    epsilon: Positive = 1e-7
    """A small number that keeps the divisor above 0."""
    exclude_embeddings: Flag = True
    """Whether embedding tables take AdamW."""
    muon_a: Number = 3.4445
    """The first coefficient of the Newton-Schulz iteration."""
    muon_b: Number = -4.775
    """Its second coefficient."""
    muon_c: Number = 2.0315
    """Its third coefficient."""
    momentum: Fraction = 0.95
    """The decay rate of the momentum."""
    ns_steps: Annotated[int, whole(1)] = 5
    """The number of Newton-Schulz iterations."""
    nesterov: Flag = True
    """Whether to use Nesterov's momentum."""
    rms_rate: OptionalPositive = 0.2
    """Scales an update so that its root mean square matches AdamW's. None turns that off."""

    @property
    def copies(self) -> int:
        return 2  # Biases take AdamW's two slots, whatever the switch.


@settings
class Nadam(_Moments):
    """Adam with Nesterov's momentum."""


@settings
class RMSprop(StockSettings):
    """RMSprop: steps scaled by a moving average of squared gradients."""

    fixed_slots = 1
    slot_switches = ("momentum", "centered")

    rho: Fraction = 0.9
    """The decay rate of that average."""
    momentum: Fraction = 0.0
    """The fraction of the previous step that is kept. Above 0, it takes one more slot."""
    epsilon: Positive = 1e-7
    """A small number that keeps the divisor above 0."""
    centered: Flag = False
    """Whether to scale by the gradient's variance instead, which takes one more slot."""


@settings
class SGD(StockSettings):
    """Gradient descent, with optional momentum."""

    fixed_slots = 0
    slot_switches = ("momentum",)

    learning_rate: Rate = 0.01
    momentum: Fraction = 0.0
    """The fraction of the previous step that is kept. Above 0, it takes a slot."""
    nesterov: Flag = False
    """Whether to use Nesterov's momentum."""


@settings
class ScheduleFreeAdamW(_Moments):
    """AdamW that averages its iterates in place of a learning rate schedule."""

    learning_rate: Rate = 0.0025
    beta_1: PositiveFraction = 0.9
    epsilon: Positive = 1e-8
    warmup_steps: Annotated[int, whole(0)] = 0
    """The number of steps over which the learning rate rises from 0."""


STOCK: Mapping[str, type[StockSettings]] = {
    kind.__name__.lower(): kind
    for kind in (
        *(Adadelta, Adafactor, Adagrad, Adam, Adamax, AdamW, Ftrl),
        *(Lamb, Lion, Muon, Nadam, RMSprop, ScheduleFreeAdamW, SGD),
    )
}
"""Each optimizer's settings by its `type` in a job."""
