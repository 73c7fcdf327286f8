"""SM3: Adagrad's steps from a fraction of its memory."""

from typing import Any

import keras

from rowwise.backends.portable import Tensor
from rowwise.optimizers import rules
from rowwise.optimizers.row_optimizer import RowOptimizer, keras_arguments
from rowwise.optimizers.rules import Slots, Update
from rowwise.settings.optimizers import SM3Settings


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
        learning_rate: The step size: a number, or a Keras schedule.
        momentum: The decay rate of the moving average of dense steps, 0 or more and below 1.
            Above 0, each variable but the tables gets a full-size slot, `momentum`.
        **kwargs: The arguments of any Keras optimizer, such as `name` and `clipnorm`.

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
        momentum: float = SM3Settings.momentum,
        **kwargs: Any,
    ) -> None:
        settings = SM3Settings(
            learning_rate=learning_rate, momentum=momentum, **keras_arguments(kwargs)
        )
        super().__init__(settings, **kwargs)

    def dense_rule(self, w: Tensor, g: Tensor, slots: Slots, lr: Tensor) -> Update:
        return rules.sm3_dense(self._settings, w, g, slots, lr)

    def row_rule(self, w: Tensor, g: Tensor, slots: Slots, lr: Tensor) -> Update:
        return rules.sm3_sparse(w, g, slots, lr)

    def row_slots(self, slots: Slots) -> Slots:
        return {name: slots[name] for name in ("accumulator", "accumulator_0") if name in slots}
