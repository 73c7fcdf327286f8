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
    """SM3-II (Anil et al. 2019, arXiv:1901.11150).

    A variable of rank 0 or 1 has the slot `accumulator`. Higher ranks keep one vector an axis:
    `accumulator_0`, `accumulator_1` and so on. The slot `momentum` exists if it is above 0.

    Sparse gradients take a rule of their own, with one accumulator a row and no momentum. An
    embedding table always takes that rule, so it keeps `accumulator_0` alone.

    Args:
        learning_rate: A number, or a Keras schedule.
        momentum: The decay of the running mean of dense steps.
        **kwargs: Those of any Keras optimizer, such as `clipnorm`.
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
