"""Which optimizer settings a TPU's SparseCore supports, for validation and for conversion.

keras-rs passes on four of TensorFlow's TPU optimizers. Their kernels have our mathematics, but
`TPUEmbeddingV2` gives them no clip limits, no weight decay and no flag that is not listed here.
"""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from rowwise.settings.faults import Fault
from rowwise.settings.optimizers import OptimizerSettings
from rowwise.settings.parameters import PARAMETERS


class Rule(NamedTuple):
    """How one of our update rules maps to a TPU optimizer of TensorFlow's."""

    optimizer: str
    """The name of its class in `tf.tpu.experimental.embedding`."""
    arguments: Mapping[str, str]
    """TensorFlow's name for each supported argument, apart from the learning rate."""
    slots: Mapping[str, str]
    """TensorFlow's name for each of our slots."""


_FTRL_ARGUMENTS = (
    "learning_rate_power",
    "initial_accumulator_value",
    "l1_regularization_strength",
    "l2_regularization_strength",
    "multiply_linear_by_learning_rate",
    "beta",
)
SPARSECORE = {
    "sparse_sgd": Rule("SGD", {}, {}),
    "sparse_adagrad": Rule(
        "Adagrad",
        {"initial_accumulator": "initial_accumulator_value"},
        {"accumulator": "accumulators"},
    ),
    "sparse_adam": Rule(
        "Adam",
        {
            "beta1": "beta_1",
            "beta2": "beta_2",
            "epsilon": "epsilon",
            "sum_inside_sqrt": "sum_inside_sqrt",
        },
        {"m": "momenta", "v": "velocities"},
    ),
    "sparse_ftrl": Rule(
        "FTRL",
        {name: name for name in _FTRL_ARGUMENTS},
        {"accumulator": "accumulators", "linear": "linears"},
    ),
}
_BY_CLASS: dict[type, Rule] = {PARAMETERS[name]: rule for name, rule in SPARSECORE.items()}
_UNSET_WHEN_FALSY = ("weight_decay_factor", "multiply_weight_decay_factor_by_learning_rate")
ELSEWHERE = "Or set embedding.placement to 'default_device', which runs it."
_ALWAYS_SUMMED = "The placement 'default_device' takes it, but sums repeated ids all the same."


def faults(settings: OptimizerSettings) -> Iterator[Fault]:
    """Yield a fault for each setting of a table's optimizer that SparseCore would not apply."""
    rule = _BY_CLASS.get(type(settings))
    if rule is None:
        yield Fault(
            ("type",), f"SparseCore runs only {', '.join(SPARSECORE)}. Set type to one. {ELSEWHERE}"
        )
        return
    for field in dataclasses.fields(settings):
        name, value = field.name, getattr(settings, field.name)
        is_unset = value == field.default or (name in _UNSET_WHEN_FALSY and not value)
        if name not in ("learning_rate", *rule.arguments) and not is_unset:
            elsewhere = _ALWAYS_SUMMED if name == "use_gradient_accumulation" else ELSEWHERE
            yield Fault((name,), f"SparseCore would not honour {name}. Remove it. {elsewhere}")
    if getattr(settings, "initial_accumulator_value", None) == 0:
        yield Fault(
            ("initial_accumulator_value",),
            f"SparseCore needs initial_accumulator_value above 0. Raise it. {ELSEWHERE}",
        )


def rule_of(settings: OptimizerSettings) -> Rule:
    """Return the SparseCore rule for these settings, or raise `ValueError` if there is none."""
    if problems := list(faults(settings)):
        raise ValueError(" ".join(detail for _, detail in problems))
    return _BY_CLASS[type(settings)]


def sparsecore_optimizer(settings: OptimizerSettings, learning_rate: Any) -> Any:
    """Make TensorFlow's TPU optimizer for these settings.

    `learning_rate` is a number, or a function without arguments.
    """
    import tensorflow as tf

    rule = rule_of(settings)
    arguments = {theirs: getattr(settings, ours) for ours, theirs in rule.arguments.items()}
    return getattr(tf.tpu.experimental.embedding, rule.optimizer)(learning_rate, **arguments)
