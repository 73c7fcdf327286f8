"""The Yogi optimizer, compatible with the one in TensorFlow Addons."""

from typing import Any, Literal

import keras
from keras import ops

from rowwise.backends.portable import Tensor
from rowwise.optimizers import arguments, rules
from rowwise.optimizers.row_optimizer import RowOptimizer, keras_arguments
from rowwise.optimizers.rules import Slots, Update
from rowwise.settings.checks import number
from rowwise.settings.optimizers import YogiSettings

_DECAY = number("a number of 0 or more", lambda x: x >= 0).or_none()


@keras.saving.register_keras_serializable("rowwise")
class Yogi(RowOptimizer[YogiSettings]):
    """A variant of Adam whose effective learning rate changes more gradually.

    Yogi (Zaheer et al. 2018) moves the second moment by adding or subtracting (1-β2)g², where Adam
    takes a moving average. The results match TensorFlow Addons' `Yogi`. The slots are `v` and, if
    `beta1` is above 0, `m`.

    Args:
        learning_rate: The step size: a number, a tensor, a variable or a Keras schedule.
        beta1: The decay rate of the first moment, `m`.
        beta2: How slowly the second moment, `v`, moves.
        epsilon: A small number that is added to √v, to keep the divisor above 0.
        l1_regularization_strength: The L1 penalty, which shrinks small weights to exactly 0.
        l2_regularization_strength: The L2 penalty, which scales the weights down.
        initial_accumulator_value: The initial value of `v`.
        activation: How `v` moves: `"sign"` uses the sign of g² - v, and `"tanh"` a smooth
            version of it.
        name: The optimizer's name.
        lazy: Whether a sparse gradient decays `m` only in its own rows. By default all of `m`
            decays, as in Addons, at a cost that grows with the table.
        decay: Keras 2's inverse-time decay. After t steps, the rate that is used is
            `learning_rate / (1 + decay * t)`.
        lr: The name that Keras 2 also has for `learning_rate`. It wins if both are given.
        **kwargs: The arguments of any Keras optimizer, such as `clipnorm`.

    Example:
        Pass it to `model.compile`, or apply gradients yourself:

        >>> import keras, rowwise
        >>> optimizer = rowwise.Yogi(learning_rate=0.1)
        >>> weights = keras.Variable([1.0, 2.0])
        >>> optimizer.apply([keras.ops.array([0.5, -0.5])], [weights])
        >>> print(weights.numpy().round(2))
        [0.91 2.09]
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
        decay: float | None = None,
        lr: Any = None,
        **kwargs: Any,
    ) -> None:
        if not _DECAY.holds(decay):
            raise ValueError(f"Yogi: decay must be {_DECAY.wanted}, not {decay!r}.")
        learning_rate = learning_rate if lr is None else lr
        settings = YogiSettings(
            learning_rate=arguments.number_in("learning_rate", learning_rate),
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
        super().__init__(settings, arguments.variable_in(learning_rate), name=name, **kwargs)
        self.decay = float(decay or 0)

    def row_rule(self, w: Tensor, g: Tensor, slots: Slots, lr: Tensor) -> Update:
        return rules.proximal_yogi(self._settings, w, g, slots, lr)

    def rule_rate(self, lr: Tensor) -> Tensor:
        t = ops.cast(self.iterations + 1, lr.dtype)
        decayed = lr / (1 + self.decay * (t - 1)) if self.decay else lr
        return rules.yogi_rate(self._settings, decayed, t)

    def idle_rule(self, slots: Slots) -> Slots:
        return {"m": slots["m"] * self._settings.beta1} if self._settings.decays_idle_rows else {}

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | ({"decay": self.decay} if self.decay else {})
