"""An optimizer layout: which optimizer owns which of a model's variables."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from rowwise.settings.optimizers import OptimizerSettings

FROZEN, STATE = "(frozen)", "(state)"
"""The owners of the variables that none of a spec's optimizers trains."""


@dataclass(frozen=True)
class OptimizerLayout:
    """A model's optimizers by name, and which of them owns each variable."""

    optimizers: Mapping[str, OptimizerSettings]
    owners: Mapping[str, str]
    """The optimizer's name for each logical variable name."""
    rates: Mapping[str, Any] = field(default_factory=dict)
    """Keras schedules that replace the learning rates of some optimizers, by their names."""
