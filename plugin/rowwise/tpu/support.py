"""What reaches a SparseCore with its meaning kept. Validation and the converter both read this.

keras-rs passes four of TensorFlow's TPU optimizers on. Their kernels have our mathematics, but
`TPUEmbeddingV2` hands them no clip limit, no weight decay and none of the flags that are missing
here.
"""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from rowwise.settings.faults import Fault
from rowwise.settings.optimizers import OptimizerSettings
from rowwise.settings.parameters import PARAMETERS


class Rule(NamedTuple):
    optimizer: str
    """Its class in `tf.tpu.experimental.embedding`."""
    arguments: Mapping[str, str]
    """Those that may be set besides the learning rate, and their names there."""
    slots: Mapping[str, str]
    """Our slots, and their names there."""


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
_IDLE_WHEN_FALSE = ("weight_decay_factor", "multiply_weight_decay_factor_by_learning_rate")
ELSEWHERE = "Or set embedding.placement to 'default_device', which runs it."
_ALWAYS_SUMMED = "The placement 'default_device' takes it, but sums repeated ids all the same."


def faults(settings: OptimizerSettings) -> Iterator[Fault]:
    """Each thing in a table's optimizer that SparseCore would drop or refuse."""
    rule = _BY_CLASS.get(type(settings))
    if rule is None:
        yield Fault(
            ("type",), f"SparseCore runs only {', '.join(SPARSECORE)}. Use one. {ELSEWHERE}"
        )
        return
    for field in dataclasses.fields(settings):
        name, value = field.name, getattr(settings, field.name)
        is_unset = value == field.default or (name in _IDLE_WHEN_FALSE and not value)
        if name not in ("learning_rate", *rule.arguments) and not is_unset:
            elsewhere = _ALWAYS_SUMMED if name == "use_gradient_accumulation" else ELSEWHERE
            yield Fault((name,), f"SparseCore would not honour {name}. Remove it. {elsewhere}")
    if getattr(settings, "initial_accumulator_value", None) == 0:
        yield Fault(
            ("initial_accumulator_value",),
            f"SparseCore needs initial_accumulator_value above 0. Raise it. {ELSEWHERE}",
        )


def rule_of(settings: OptimizerSettings) -> Rule:
    if found := list(faults(settings)):
        raise ValueError(" ".join(detail for _, detail in found))
    return _BY_CLASS[type(settings)]


def sparsecore_optimizer(settings: OptimizerSettings, learning_rate: Any) -> Any:
    """TensorFlow's TPU optimizer. The rate is a number, or a function without arguments."""
    import tensorflow as tf

    rule = rule_of(settings)
    arguments = {theirs: getattr(settings, ours) for ours, theirs in rule.arguments.items()}
    return getattr(tf.tpu.experimental.embedding, rule.optimizer)(learning_rate, **arguments)
