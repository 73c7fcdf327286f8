"""SM3: Adagrad's steps from a fraction of its memory."""

from typing import Any, Self

import keras
from keras import ops

from rowwise.backends.portable import Tensor
from rowwise.optimizers import arguments, rules
from rowwise.optimizers.row_optimizer import RowOptimizer, keras_arguments
from rowwise.optimizers.rules import Slots, Update
from rowwise.settings.optimizers import SM3Settings


class _VariableMomentumSettings(SM3Settings):
    """The settings for a momentum that is a variable. It needs its slot even while it is 0."""

    has_momentum = True


@keras.saving.register_keras_serializable("rowwise")
class SM3(RowOptimizer[SM3Settings]):
    """An adaptive optimizer like Adagrad that needs a fraction of its memory.

    This is SM3-II (Anil et al. 2019, arXiv:1901.11150). Where Adagrad keeps an accumulator for
    each weight, SM3 keeps one vector for each axis, so an m × n matrix needs m + n numbers. Those
    slots are `accumulator_0`, `accumulator_1` and so on. A variable of rank 0 or 1 has the single
    slot `accumulator`.

    Sparse gradients take a different rule, with one accumulator for each row and no momentum. An
    embedding table always takes that rule, so it keeps only `accumulator_0`.

    Args:
        learning_rate: The step size: a number, a tensor, a variable or a Keras schedule. Assigning
            to a variable changes the later steps, and the optimizer saves it with its state.
        momentum: The decay rate of the moving average of dense steps, 0 or more and below 1.
            Above 0, each variable but the tables gets a full-size slot, `momentum`. It may also be
            a tensor or a variable.
        name: The optimizer's name.
        **kwargs: The arguments of any Keras optimizer, such as `clipnorm`.

    Example:
        Pass it to `model.compile`, or apply gradients yourself:

        >>> import keras, rowwise
        >>> optimizer = rowwise.SM3(learning_rate=0.1, momentum=0.9)
        >>> kernel = keras.Variable([[0.5, 0.5], [0.5, 0.5]])
        >>> optimizer.apply([keras.ops.array([[0.1, 0.1], [0.01, 0.01]])], [kernel])
        >>> print(kernel.numpy().round(3))
        [[0.49 0.49]
         [0.49 0.49]]
    """

    def __init__(
        self,
        learning_rate: Any = SM3Settings.learning_rate,
        momentum: Any = SM3Settings.momentum,
        name: str | None = None,
        **kwargs: Any,
    ) -> None:
        settings = SM3Settings(
            learning_rate=arguments.number_in("learning_rate", learning_rate),
            momentum=arguments.number_in("momentum", momentum),
            **keras_arguments(kwargs),
        )
        if (variable := arguments.variable_in(momentum)) is not None:
            settings = _VariableMomentumSettings(**settings.arguments())
        super().__init__(settings, arguments.variable_in(learning_rate), name=name, **kwargs)
        self._momentum = settings.momentum if variable is None else variable

    @property
    def momentum(self) -> Any:
        """The momentum: a number, or the variable that was given."""
        return self._momentum

    def dense_rule(self, w: Tensor, g: Tensor, slots: Slots, lr: Tensor) -> Update:
        momentum = self._momentum
        if isinstance(momentum, keras.Variable):
            momentum = ops.convert_to_tensor(ops.cast(momentum, w.dtype))
        return rules.sm3_dense(momentum, w, g, slots, lr)

    def row_rule(self, w: Tensor, g: Tensor, slots: Slots, lr: Tensor) -> Update:
        return rules.sm3_sparse(w, g, slots, lr)

    def row_slots(self, slots: Slots) -> Slots:
        return {name: slots[name] for name in ("accumulator", "accumulator_0") if name in slots}

    def get_config(self) -> dict[str, Any]:
        config = super().get_config()
        if isinstance(self._momentum, keras.Variable):
            config["momentum"] = {"variable": arguments.number_in("momentum", self._momentum)}
        return config

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> Self:
        if isinstance(saved := config.get("momentum"), dict):
            config = config | {"momentum": keras.Variable(saved["variable"], trainable=False)}
        return super().from_config(config, custom_objects)
