"""Yogi, as TensorFlow Addons has it."""

from typing import Any, Literal

import keras
from keras import ops

from rowwise.backends.portable import Tensor
from rowwise.optimizers import rules
from rowwise.optimizers.row_optimizer import RowOptimizer, keras_arguments
from rowwise.optimizers.rules import Slots, Update
from rowwise.settings.optimizers import YogiSettings


@keras.saving.register_keras_serializable("rowwise")
class Yogi(RowOptimizer[YogiSettings]):
    """Adam with a second moment that changes by addition (Zaheer et al. 2018).

    Its slots are `v` and, if `beta1` is above 0, `m`.

    Args:
        learning_rate: A number, or a Keras schedule.
        beta1: The decay of the first moment.
        beta2: How slowly the second moment moves.
        epsilon: Added to the root of the second moment.
        l1_regularization_strength: Shrinks the updated weights towards 0, and to it.
        l2_regularization_strength: Scales the updated weights down.
        initial_accumulator_value: Where the second moment starts.
        activation: `"sign"`, or `"tanh"` for a smooth change of the second moment.
        lazy: On a sparse gradient, decay `m` in the given rows only. The default decays all of
            it, as Addons does, at a cost that grows with the table.
        **kwargs: Those of any Keras optimizer, such as `clipnorm`.
    """

    def __init__(
        self,
        learning_rate: Any = YogiSettings.learning_rate,
        beta1: float = YogiSettings.beta1,
        beta2: float = YogiSettings.beta2,
        epsilon: float = YogiSettings.epsilon,
        l1_regularization_strength: float = YogiSettings.l1_regularization_strength,
        l2_regularization_strength: float = YogiSettings.l2_regularization_strength,
        initial_accumulator_value: float = YogiSettings.initial_accumulator_value,
        activation: Literal["sign", "tanh"] = YogiSettings.activation,
        name: str | None = None,
        *,
        lazy: bool = YogiSettings.lazy,
        **kwargs: Any,
    ) -> None:
        settings = YogiSettings(
            learning_rate=learning_rate,
            beta1=beta1,
            beta2=beta2,
            epsilon=epsilon,
            l1_regularization_strength=l1_regularization_strength,
            l2_regularization_strength=l2_regularization_strength,
            initial_accumulator_value=initial_accumulator_value,
            activation=activation,
            lazy=lazy,
            **keras_arguments(kwargs),
        )
        super().__init__(settings, name=name, **kwargs)

    def row_rule(self, w: Tensor, g: Tensor, slots: Slots, lr: Tensor) -> Update:
        return rules.proximal_yogi(self._settings, w, g, slots, lr)

    def rule_rate(self, lr: Tensor) -> Tensor:
        return rules.yogi_rate(self._settings, lr, ops.cast(self.iterations + 1, lr.dtype))

    def idle_rule(self, slots: Slots) -> Slots:
        return {"m": slots["m"] * self._settings.beta1} if self._settings.decays_idle_rows else {}
