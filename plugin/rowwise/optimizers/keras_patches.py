"""The three methods of Keras that Rowwise wraps, because an optimizer has no hook for them.

`model.compile` makes the `LossScaleOptimizer` itself, and `fit` on JAX gives an optimizer values
without their variables. Each wrapper acts only for a Rowwise optimizer, and then calls Keras' own
method.
"""

from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any
from weakref import WeakKeyDictionary

import keras
from keras.optimizers import LossScaleOptimizer

from rowwise.backends.active import backend
from rowwise.backends.portable import Tensor, Variable
from rowwise.optimizers.keras_hooks import HookedOptimizer

_trained: WeakKeyDictionary[Any, list[int]] = WeakKeyDictionary()
"""For each model on JAX, the identities of the variables that it last trained."""


def install() -> None:
    """Wrap the methods. Call it once."""
    _wrap(LossScaleOptimizer, "check_finite", _check_only_the_rows)
    _wrap(LossScaleOptimizer, "_unscale_grads", _unscale_the_rows_too)
    if keras.backend.backend() == "jax":
        _wrap(keras.Model, "make_train_function", _follow_frozen_layers)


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


def _follow_frozen_layers(original: Any, model: Any, force: bool = False) -> Any:
    """Create any missing slots and check the layout, before `fit` takes the model's weights.

    A compiled step cannot add slots, and Keras loses the weights if the first step raises.
    """
    optimizer, variables = model.optimizer, model.trainable_variables
    inner, trainable = getattr(optimizer, "inner_optimizer", optimizer), list(map(id, variables))
    has_changed = _trained.get(model, trainable) != trainable
    # A step of the user's own may give this optimizer only some of the variables.
    trains_all = type(model).train_step is keras.Model.train_step
    if optimizer.built and (trains_all or has_changed):
        inner.build(variables)
        if trains_all:
            inner.require_owners(variables)
        if isinstance(optimizer, LossScaleOptimizer):
            # It pairs these with the gradients by position. They are not its own state.
            vars(optimizer)["_trainable_variables"] = list(variables)
    _trained[model] = trainable
    # JAX would keep the old step if the new variables have the shapes of the old ones.
    return original(model, force or has_changed)
