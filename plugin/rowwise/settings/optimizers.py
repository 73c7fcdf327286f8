"""The arguments of Yogi and SM3, and the slots that any optimizer keeps for a variable."""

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


class Slot(NamedTuple):
    shape: Shape
    initial: float = 0.0


@dataclass(frozen=True)
class OptimizerSettings(Settings):
    slot_switches: ClassVar[tuple[str, ...]] = ()
    """The arguments that add a slot, or change its meaning, unless they are 0 or false."""

    learning_rate: Rate

    def slot_choices(self) -> dict[str, bool]:
        return {name: bool(getattr(self, name)) for name in self.slot_switches}

    def slots(self, shape: Shape, *, table: bool) -> dict[str, Slot]:
        """The state kept for one variable, by slot name."""
        return {}

    @property
    def local_to_row(self) -> bool:
        """Whether a row's update is blind to the other rows, so that tables may be stacked."""
        return True

    @property
    def whole_variable_argument(self) -> str | None:
        """The argument, or the `type`, that makes an update depend on all of a variable."""
        return None

    @property
    def is_lazy(self) -> bool:
        """Whether the rule leaves the weights of a row that was not looked up."""
        return True

    @property
    def walks_table(self) -> bool:
        """Whether a step costs what the table holds, not what the batch touches."""
        return not self.is_lazy

    def follows_rows(self, slot: str | None) -> bool:
        """Whether a table's slot or, for None, its weights change only in the rows looked up."""
        return not self.walks_table


CLIP_MODES = ("clipnorm", "clipvalue", "global_clipnorm")
_NO_AVERAGE = "a job evaluates and serves its weights as trained, with no moving average."


@dataclass(frozen=True, kw_only=True)
class KerasOptimizerSettings(OptimizerSettings):
    """The arguments of Keras' base optimizer that a job can honour."""

    refused: ClassVar[Mapping[str, str]] = {
        "name": "the optimizer's key is its name. Remove it.",
        "use_ema": f"{_NO_AVERAGE} Remove it.",
        "ema_momentum": f"{_NO_AVERAGE} Remove it.",
        "ema_overwrite_frequency": f"{_NO_AVERAGE} Remove it.",
        "loss_scale_factor": "a job scales its loss itself, where training.precision needs it.",
        "gradient_accumulation_steps": "raise training.batch_size instead.",
    }

    weight_decay: OptionalNotNegative = None
    clipnorm: OptionalPositive = None
    clipvalue: OptionalPositive = None
    global_clipnorm: OptionalPositive = None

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


def yogi_slots(shape: Shape, beta1: float, initial_accumulator: float) -> dict[str, Slot]:
    first_moment = {"m": Slot(shape)} if beta1 > 0 else {}
    return {"v": Slot(shape, initial_accumulator), **first_moment}


@dataclass(frozen=True, kw_only=True)
class YogiSettings(KerasOptimizerSettings):
    slot_switches = ("beta1",)

    learning_rate: Rate = 0.01
    beta1: Decay = 0.9
    beta2: Decay = 0.999
    epsilon: Positive = 1e-3
    l1_regularization_strength: NotNegative = 0.0
    l2_regularization_strength: NotNegative = 0.0
    initial_accumulator_value: NotNegative = 1e-6
    activation: Annotated[Literal["sign", "tanh"], one_of("sign", "tanh")] = "sign"
    lazy: Flag = False

    def slots(self, shape: Shape, *, table: bool) -> dict[str, Slot]:
        return yogi_slots(shape, self.beta1, self.initial_accumulator_value)

    @property
    def decays_idle_rows(self) -> bool:
        return self.beta1 > 0 and not self.lazy

    @property
    def walks_table(self) -> bool:
        return self.decays_idle_rows or super().walks_table

    def follows_rows(self, slot: str | None) -> bool:
        return not (self.decays_idle_rows if slot == "m" else super().walks_table)


@dataclass(frozen=True, kw_only=True)
class SM3Settings(KerasOptimizerSettings):
    slot_switches = ("momentum",)

    learning_rate: Rate = 0.1
    momentum: Decay = 0.0

    def slots(self, shape: Shape, *, table: bool) -> dict[str, Slot]:
        if len(shape) < 2:
            slots = {"accumulator": Slot(shape)}
        else:
            # A table only ever takes the sparse rule, which reads the first axis alone.
            axes = shape[:1] if table else shape
            slots = {f"accumulator_{axis}": Slot((size,)) for axis, size in enumerate(axes)}
        if self.momentum > 0 and not table:
            slots["momentum"] = Slot(shape)
        return slots
