"""The private parts of Keras' optimizer that ours use. Tests fail when Keras changes one."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import keras

from rowwise.backends.active import backend
from rowwise.backends.portable import DistinctRows, Tensor, Variable
from rowwise.settings.optimizers import CLIP_MODES

Pairs = list[tuple[Tensor, Variable]]


def key_of(optimizer: Any, variable: Variable) -> Hashable:
    """Return a key that is the same for a Keras variable, its `tf.Variable` and its replicas."""
    return optimizer._var_key(variable)


def built_for(optimizer: Any) -> list[Variable]:
    """Return the variables that an optimizer was built for."""
    return list(optimizer._trainable_variables)


def step_counter(optimizer: Any) -> Variable:
    """Return the variable that counts steps.

    Unlike `iterations`, it is a variable under `gradient_accumulation_steps` too.
    """
    return optimizer._iterations


def rate_variable(optimizer: Any) -> Variable | None:
    """Return the learning rate's variable, or None if the rate is a schedule."""
    rate = optimizer._learning_rate
    return rate if isinstance(rate, keras.Variable) else None


def replace_rate_variable(optimizer: Any, variable: Variable) -> None:
    """Make a new optimizer use the caller's variable as its learning rate."""
    optimizer._untrack_variable(optimizer._learning_rate)
    optimizer._learning_rate = variable


def state_attributes(optimizer: Any) -> dict[str, Any]:
    """Return the attributes in which an optimizer keeps its slots, by name.

    Each is one variable, or a list that is parallel to the optimizer's variables.
    """
    slots = set(map(id, slot_variables(optimizer)))
    return {
        name: list(value) if isinstance(value, list) else value
        for name, value in vars(optimizer).items()
        if name != "_variables"
        and not name.startswith("_self_")
        and any(id(item) in slots for item in (value if isinstance(value, list) else [value]))
    }


def grow(optimizer: Any, variables: Sequence[Variable], build: Callable[[Any], None]) -> None:
    """Build any Keras optimizer for those of these variables that are new to it.

    Keras builds an optimizer once. We run its `build` again, and put the state that it had back
    in place of the fresh copies, so functions that are already compiled stay right.
    """
    known = {key_of(optimizer, variable): variable for variable in built_for(optimizer)}
    wanted = known | {key: v for v in variables if (key := key_of(optimizer, v)) not in known}
    if optimizer.built and len(wanted) == len(known):
        return
    before = state_attributes(optimizer) if optimizer.built else {}
    optimizer.built = False
    with backend.outside_trace():
        build(list(wanted.values()))
    for name, old in before.items():
        new = getattr(optimizer, name)
        is_list = isinstance(old, list)
        setattr(optimizer, name, [*old, *list(new)[len(old) :]] if is_list else old)
        for kept, duplicate in zip(old, new, strict=False) if is_list else [(old, new)]:
            if duplicate is not kept and duplicate is not None:
                optimizer._untrack_variable(duplicate)


@contextmanager
def workarounds(optimizer: Any) -> Iterator[None]:
    """Work around two faults in Keras' optimizer while one of its methods runs.

    Both are in one context manager, since `torch.compile` cannot trace two that are nested.
    """
    attributes, variables, originals = vars(optimizer), built_for(optimizer), {}
    if optimizer.use_ema and not all(variable.trainable for variable in variables):
        # Keras would go on averaging a frozen variable, and at last overwrite it with that.
        for name in ("_trainable_variables", "_model_variables_moving_average"):
            originals[name] = attributes[name]
            attributes[name] = [
                x for x, v in zip(originals[name], variables, strict=True) if v.trainable
            ]
    # On TensorFlow it would sum the replicas' gradients itself, but only after it has clipped each.
    if sums_replicas := hasattr(type(optimizer), "_all_reduce_sum_gradients"):
        attributes["_all_reduce_sum_gradients"] = list
    try:
        yield
    finally:
        if originals:
            attributes.update(originals)
        if sums_replicas:
            # Replicas take turns, and each is past that call before the first comes here.
            attributes.pop("_all_reduce_sum_gradients", None)


def slot_variables(optimizer: Any) -> list[Variable]:
    """Return all state but the step counter and the learning rate, in order of creation."""
    others = step_counter(optimizer), rate_variable(optimizer)
    return [v for v in optimizer.variables if not any(v is other for other in others)]


class HookedOptimizer(backend.Trackable, keras.optimizers.Optimizer):  # type: ignore[name-defined]
    """A Keras optimizer that clips sparse gradients without making them dense."""

    def clipped(self, grads: list[Tensor]) -> list[Tensor]:
        """Return the gradients, clipped as the optimizer's arguments ask."""
        return self._clip_gradients(grads)

    def update_together(self, pairs: Pairs, learning_rate: Tensor) -> Pairs:
        """Apply some (gradient, variable) pairs at once, and return the rest for `update_step`."""
        return pairs

    def _backend_update_step(self, grads: Any, variables: Any, learning_rate: Tensor) -> None:
        if rest := self.update_together(list(zip(grads, variables, strict=True)), learning_rate):
            super()._backend_update_step([g for g, _ in rest], [v for _, v in rest], learning_rate)

    def _clip_gradients(self, grads: list[Tensor]) -> list[Tensor]:
        # Keras would turn a sparse gradient into a whole table. With repeats summed, its rows
        # alone have the same norm.
        if not any(getattr(self, mode) for mode in CLIP_MODES):
            return grads
        values = [
            grad.distinct_values() if isinstance(grad, DistinctRows) else grad for grad in grads
        ]
        return [
            grad.with_distinct_values(clipped) if isinstance(grad, DistinctRows) else clipped
            for grad, clipped in zip(grads, super()._clip_gradients(values), strict=True)
        ]
