"""The base classes of optimizer settings, and the settings of Yogi and SM3."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal, NamedTuple

from rowwise.settings.checks import (
    Decay,
    Flag,
    NotNegative,
    OptionalNotNegative,
    OptionalPositive,
    Positive,
    Rate,
    Settings,
    one_of,
)
from rowwise.settings.faults import Fault

Shape = tuple[int, ...]


class SlotSpec(NamedTuple):
    """The shape and initial value of a slot: state that an optimizer keeps for a variable."""

    shape: Shape
    initial: float = 0.0


@dataclass(frozen=True)
class OptimizerSettings(Settings):
    """An optimizer's arguments, and what follows from them: its slots and a step's cost."""

    slot_switches: ClassVar[tuple[str, ...]] = ()
    """The arguments that add a slot, or change its meaning, unless they are 0 or false."""

    learning_rate: Rate
    """The step size: a number, or a Keras schedule."""

    def slot_choices(self) -> dict[str, bool]:
        """Return whether each of the `slot_switches` is on."""
        return {name: bool(getattr(self, name)) for name in self.slot_switches}

    def slots(self, shape: Shape, *, table: bool) -> dict[str, SlotSpec]:
        """Return the slots of a variable of this shape, by name. `table` says if it is one."""
        return {}

    @property
    def local_to_row(self) -> bool:
        """Whether a row's update ignores all other rows, so that tables may be stacked."""
        return True

    @property
    def whole_variable_argument(self) -> str | None:
        """The argument (or `type`) that makes an update depend on the whole variable, if any."""
        return None

    @property
    def is_lazy(self) -> bool:
        """Whether a row that was not looked up keeps its weights."""
        return True

    @property
    def walks_table(self) -> bool:
        """Whether a step's cost grows with the table, and not only with the batch."""
        return not self.is_lazy

    def follows_rows(self, slot: str | None) -> bool:
        """Return whether a table's slot changes only in looked-up rows. None means the weights."""
        return not self.walks_table


CLIP_MODES = ("clipnorm", "clipvalue", "global_clipnorm")
_NO_AVERAGE = "a job evaluates and serves its weights as trained, with no moving average."


@dataclass(frozen=True, kw_only=True)
class KerasOptimizerSettings(OptimizerSettings):
    """The arguments of Keras' base optimizer that a job supports."""

    refused: ClassVar[Mapping[str, str]] = {
        "name": "the optimizer's key is its name. Remove it.",
        "use_ema": f"{_NO_AVERAGE} Remove it.",
        "ema_momentum": f"{_NO_AVERAGE} Remove it.",
        "ema_overwrite_frequency": f"{_NO_AVERAGE} Remove it.",
        "loss_scale_factor": "a job scales its loss itself, where training.precision needs it.",
        "gradient_accumulation_steps": "raise training.batch_size instead.",
    }

    weight_decay: OptionalNotNegative = None
    """The fraction of every weight, times the learning rate, that each step subtracts."""
    clipnorm: OptionalPositive = None
    """The limit on the norm of each variable's gradient."""
    clipvalue: OptionalPositive = None
    """The limit on the absolute value of each element of a gradient."""
    global_clipnorm: OptionalPositive = None
    """The limit on the joint norm of all this optimizer's gradients."""

    @classmethod
    def conflicts(cls, values: Mapping[str, Any]) -> Iterator[Fault]:
        modes = [mode for mode in CLIP_MODES if values.get(mode) is not None]
        if len(modes) > 1:
            yield Fault((modes[-1],), f"{' and '.join(modes)} exclude each other. Keep one.")

    @property
    def local_to_row(self) -> bool:
        return self.whole_variable_argument is None

    @property
    def whole_variable_argument(self) -> str | None:
        return next((x for x in ("clipnorm", "global_clipnorm") if getattr(self, x)), None)

    @property
    def walks_table(self) -> bool:
        return self.weight_decay is not None


def yogi_slots(shape: Shape, beta1: float, initial_accumulator: float) -> dict[str, SlotSpec]:
    """Return Yogi's slots: `v` and, if `beta1` is above 0, `m`."""
    first_moment = {"m": SlotSpec(shape)} if beta1 > 0 else {}
    return {"v": SlotSpec(shape, initial_accumulator), **first_moment}


@dataclass(frozen=True, kw_only=True)
class YogiSettings(KerasOptimizerSettings):
    """The arguments of `rowwise.Yogi`."""

    slot_switches = ("beta1",)

    learning_rate: Rate = 0.01
    beta1: Decay = 0.9
    """The decay rate of the first moment, `m`. At 0 that slot is not kept."""
    beta2: Decay = 0.999
    """How slowly the second moment, `v`, moves."""
    epsilon: Positive = 1e-3
    """A small number that is added to √v, to keep the divisor above 0."""
    l1_regularization_strength: NotNegative = 0.0
    """The L1 penalty, which shrinks small weights to exactly 0."""
    l2_regularization_strength: NotNegative = 0.0
    """The L2 penalty, which scales the weights down."""
    initial_accumulator_value: NotNegative = 1e-6
    """The initial value of `v`."""
    activation: Annotated[Literal["sign", "tanh"], one_of("sign", "tanh")] = "sign"
    """How `v` moves: by the sign of g² - v, or smoothly by its tanh."""
    lazy: Flag = False
    """Whether a sparse gradient decays `m` only in its own rows."""

    def slots(self, shape: Shape, *, table: bool) -> dict[str, SlotSpec]:
        return yogi_slots(shape, self.beta1, self.initial_accumulator_value)

    @property
    def decays_idle_rows(self) -> bool:
        """Whether `m` decays even in rows that were not looked up."""
        return self.beta1 > 0 and not self.lazy

    @property
    def walks_table(self) -> bool:
        return self.decays_idle_rows or super().walks_table

    def follows_rows(self, slot: str | None) -> bool:
        return not (self.decays_idle_rows if slot == "m" else super().walks_table)


@dataclass(frozen=True, kw_only=True)
class SM3Settings(KerasOptimizerSettings):
    """The arguments of `rowwise.SM3`."""

    slot_switches = ("momentum",)

    learning_rate: Rate = 0.1
    momentum: Decay = 0.0
    """The decay rate of the moving average of dense steps. Tables have no momentum."""

    @property
    def has_momentum(self) -> bool:
        """Whether variables other than tables get the slot `momentum`."""
        return self.momentum > 0

    def slots(self, shape: Shape, *, table: bool) -> dict[str, SlotSpec]:
        if len(shape) < 2:
            slots = {"accumulator": SlotSpec(shape)}
        else:
            # A table only ever takes the sparse rule, which reads the first axis alone.
            axes = shape[:1] if table else shape
            slots = {f"accumulator_{axis}": SlotSpec((size,)) for axis, size in enumerate(axes)}
        if self.has_momentum and not table:
            slots["momentum"] = SlotSpec(shape)
        return slots
