"""The three methods of Keras that Rowwise wraps, because an optimizer has no hook for them.

`model.compile` makes the `LossScaleOptimizer` itself, and `fit` on JAX gives an optimizer values
without their variables. Each wrapper acts only for a Rowwise optimizer, and then calls Keras' own
method.
"""

from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any

import keras
from keras.optimizers import LossScaleOptimizer

from rowwise.backends.active import backend
from rowwise.backends.portable import Tensor, Variable
from rowwise.optimizers.keras_hooks import HookedOptimizer


def install() -> None:
    """Wrap the methods. Call it once."""
    _wrap(LossScaleOptimizer, "check_finite", _check_only_the_rows)
    _wrap(LossScaleOptimizer, "_unscale_grads", _unscale_the_rows_too)
    if keras.backend.backend() == "jax":
        _wrap(keras.Model, "make_train_function", _build_for_unfrozen_layers)


def _wrap(owner: type, name: str, wrapper: Callable[..., Any]) -> None:
    original = getattr(owner, name)

    @wraps(original)
    def method(self: Any, *args: Any, **kwargs: Any) -> Any:
        optimizer = getattr(self, "optimizer", self)
        if isinstance(getattr(optimizer, "inner_optimizer", optimizer), HookedOptimizer):
            return wrapper(original, self, *args, **kwargs)
        return original(self, *args, **kwargs)

    setattr(owner, name, method)


def _check_only_the_rows(original: Any, scaler: Any, grads: Sequence[Tensor]) -> Tensor:
    """Look for an overflow in a sparse gradient's rows, and not in a whole table."""
    return original(scaler, [backend.stored_values(gradient) for gradient in grads])


def _unscale_the_rows_too(
    original: Any, scaler: Any, grads: Sequence[Tensor], variables: Sequence[Variable]
) -> list[Tensor]:
    """Keep a sparse gradient sparse when it is divided by the loss scale."""
    unscaled = original(scaler, grads, variables)
    for before, after in zip(grads, unscaled, strict=False):
        if after is not before:
            backend.record_division(after, before, scaler.dynamic_scale)
    return unscaled


def _build_for_unfrozen_layers(original: Any, model: Any, *args: Any, **kwargs: Any) -> Any:
    """Create any missing slots before `fit` takes the weights out of the model.

    A compiled step cannot add slots, and Keras loses the weights if the first step raises.
    """
    optimizer, variables = model.optimizer, model.trainable_variables
    if optimizer.built:
        getattr(optimizer, "inner_optimizer", optimizer).build(variables)
        if isinstance(optimizer, LossScaleOptimizer):
            # It pairs these with the gradients by position. They are not its own state.
            vars(optimizer)["_trainable_variables"] = list(variables)
    return original(model, *args, **kwargs)
