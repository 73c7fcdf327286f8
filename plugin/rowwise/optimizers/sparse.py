"""The optimizer that runs the TPU embedding API's update rules on any device."""

import dataclasses
from typing import Any, Self

import keras

from rowwise.backends.portable import Tensor, Variable
from rowwise.optimizers import rules
from rowwise.optimizers.row_optimizer import RowOptimizer, keras_arguments
from rowwise.optimizers.rules import Slots, Update
from rowwise.settings.optimizers import KerasOptimizerSettings
from rowwise.settings.parameters import PARAMETERS, Parameters

_RULE_NAMES = {kind: name for name, kind in PARAMETERS.items()}


@keras.saving.register_keras_serializable("rowwise")
class SparseOptimizer(RowOptimizer[Parameters]):
    """An optimizer for embedding tables that updates only the rows that a batch looked up.

    The gradients of repeated ids are summed first. Every variable that it owns counts as a table:
    given a dense gradient, it updates the rows that are not all zero. Use a `CompositeOptimizer`
    to give a model's other variables to another optimizer.

    Args:
        parameters: The update rule and its arguments, such as `AdagradParameters(0.1)`. Its
            learning rate is the initial `optimizer.learning_rate`, which callbacks may change.
        **kwargs: The arguments of any Keras optimizer, such as `name`, except `learning_rate`.

    Example:
        >>> import keras, numpy as np, rowwise
        >>> embedding = keras.layers.Embedding(5, 1, embeddings_initializer="zeros")
        >>> model = keras.Sequential([embedding])
        >>> model.compile(rowwise.SparseOptimizer(rowwise.AdagradParameters(0.1)), loss="mse")
        >>> _ = model.train_on_batch(np.array([1, 3, 3]), np.ones((3, 1)))
        >>> np.flatnonzero(embedding.get_weights()[0]).tolist()  # The rows that changed.
        [1, 3]
    """

    def __init__(self, parameters: Parameters, **kwargs: Any) -> None:
        if type(parameters) not in _RULE_NAMES:
            known = ", ".join(kind.__name__ for kind in _RULE_NAMES)
            raise TypeError(f"SparseOptimizer takes one of {known}; got {parameters!r}.")
        if "learning_rate" in kwargs:
            raise TypeError(
                f"Give learning_rate to {type(parameters).__name__}, not to SparseOptimizer."
            )
        KerasOptimizerSettings(0.0, **keras_arguments(kwargs))
        super().__init__(parameters, **kwargs)

    @property
    def parameters(self) -> Parameters:
        """The update rule and its arguments, as given to the constructor."""
        return self._settings

    @property
    def kind(self) -> str:
        """The rule's name. Saved slots load only into an optimizer of the same kind."""
        return _RULE_NAMES[type(self._settings)]

    def is_table(self, variable: Variable) -> bool:
        return True

    def row_rule(self, w: Tensor, g: Tensor, slots: Slots, lr: Tensor) -> Update:
        return rules.table_rule(self._settings, w, g, slots, lr)

    def get_config(self) -> dict[str, Any]:
        return {"rule": self.kind, **super().get_config()}

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> Self:
        config = dict(config)
        kind = PARAMETERS[config.pop("rule")]
        config["learning_rate"] = keras.saving.deserialize_keras_object(
            config["learning_rate"], custom_objects
        )
        names = [field.name for field in dataclasses.fields(kind) if field.name in config]
        return cls(kind(**{name: config.pop(name) for name in names}), **config)
