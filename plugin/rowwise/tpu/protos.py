"""Builds the protos of TensorFlow's TPU embedding API, and loads TensorFlow only to do so."""

from typing import Any

from rowwise.settings.parameters import PARAMETERS, Parameters

Fields = dict[str, Any]
"""A proto in its JSON form."""

_L1_L2 = {"l1": "l1_regularization_strength", "l2": "l2_regularization_strength"}


def _same(*names: str) -> dict[str, str]:
    return {name: name for name in names}


# Each rule's proto message, and which of our arguments fills each of its fields. The slots' initial
# values are not part of a proto: they are loaded with the table.
_MESSAGES = {
    "sparse_sgd": ("stochastic_gradient_descent", {}),
    "sparse_adagrad": ("adagrad", {}),
    "sparse_proximal_adagrad": ("proximal_adagrad", _L1_L2),
    "sparse_adam": (
        "adam",
        _same("beta1", "beta2", "epsilon") | {"use_sum_inside_sqrt": "sum_inside_sqrt"},
    ),
    "sparse_ftrl": (
        "ftrl",
        _L1_L2
        | _same("beta", "allow_zero_accumulator")
        | {
            "lr_power": "learning_rate_power",
            "multiply_linear_by_lr": "multiply_linear_by_learning_rate",
        },
    ),
    "sparse_proximal_yogi": ("proximal_yogi", _L1_L2 | _same("beta1", "beta2", "epsilon")),
    "sparse_momentum": ("momentum", _same("momentum", "use_nesterov")),
    "sparse_rmsprop": ("rms_prop", _same("rho", "momentum", "epsilon")),
    "sparse_adagrad_momentum": (
        "adagrad_momentum",
        _same("momentum", "use_nesterov", "exponent", "beta2", "epsilon"),
    ),
}
_BY_CLASS = {PARAMETERS[name]: message for name, message in _MESSAGES.items()}


def optimization_parameters(parameters: Parameters) -> Any:
    """Convert an update rule to the proto that TensorFlow's TPU embedding API takes.

    It needs TensorFlow, but no TPU.

    Args:
        parameters: An instance of one of the `*Parameters` classes. If its learning rate is a
            schedule, the proto gets a dynamic rate with the tag 0.

    Returns:
        A `tensorflow.tpu.OptimizationParameters` message.

    Raises:
        TypeError: If `parameters` is anything else.

    Example:
        >>> import rowwise
        >>> rule = rowwise.AdagradParameters(0.5, clip_weight_max=2.0)
        >>> proto = rowwise.tpu.optimization_parameters(rule)
        >>> proto.WhichOneof("parameters"), proto.learning_rate.constant
        ('adagrad', 0.5)
        >>> proto.clipping_limits.upper.value
        2.0
    """
    if type(parameters) not in _BY_CLASS:
        known = ", ".join(kind.__name__ for kind in _BY_CLASS)
        raise TypeError(f"parameters must be one of {known}; got {parameters!r}.")
    from google.protobuf.json_format import ParseDict
    from tensorflow.core.protobuf.tpu import optimization_parameters_pb2

    fields = rule_fields(parameters, 0 if callable(parameters.learning_rate) else None)
    return ParseDict(fields, optimization_parameters_pb2.OptimizationParameters())


def configuration_text(fields: Fields) -> str:
    """Return a `TPUEmbeddingConfiguration` with these fields, in protobuf's text format."""
    from google.protobuf import json_format, text_format
    from tensorflow.core.protobuf.tpu import tpu_embedding_configuration_pb2

    proto = tpu_embedding_configuration_pb2.TPUEmbeddingConfiguration()
    return text_format.MessageToString(json_format.ParseDict(fields, proto))


def rule_fields(p: Any, tag: int | None) -> Fields:
    """Return the fields of a rule's `OptimizationParameters`.

    With a `tag`, the learning rate is dynamic.
    """
    message, arguments = _BY_CLASS[type(p)]
    rule = {field: getattr(p, argument) for field, argument in arguments.items()}
    if not p.is_lazy:
        rule["use_non_lazy_adam"] = True
    rate = {"constant": float(p.learning_rate)} if tag is None else {"dynamic": {"tag": tag}}
    fields: Fields = {
        message: rule,
        "learning_rate": rate,
        "gradient_accumulation_status": "ENABLED" if p.use_gradient_accumulation else "DISABLED",
    }
    for field, limits in (
        ("clipping_limits", {"lower": p.clip_weight_min, "upper": p.clip_weight_max}),
        ("gradient_clipping_limits", {"lower": p.clip_gradient_min, "upper": p.clip_gradient_max}),
    ):
        if given := {side: limit for side, limit in limits.items() if limit is not None}:
            fields[field] = given
    if p.weight_decay_factor:
        by_rate = "multiply_weight_decay_factor_by_learning_rate"
        fields |= {"weight_decay_factor": p.weight_decay_factor, by_rate: bool(getattr(p, by_rate))}
    return fields
