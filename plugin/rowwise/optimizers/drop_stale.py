"""Drops the gradients that other workers have overtaken, in asynchronous training."""

from collections.abc import Iterable, Sequence
from functools import partial
from numbers import Integral
from typing import Any, Self

import keras
from keras import ops

from rowwise.backends.active import backend
from rowwise.backends.portable import Locked, Tensor, Variable
from rowwise.optimizers import arguments
from rowwise.optimizers.wrapper import Wrapper


@keras.saving.register_keras_serializable("rowwise")
class DropStaleGradientOptimizer(Wrapper):
    """An optimizer for asynchronous training that drops the gradients of outdated weights.

    A gradient's staleness is the number of steps that were applied while it was computed. Call
    `read_step` before computing gradients, and pass the result to `apply` as `computed_at`. A
    dropped gradient changes no weight or slot, leaves `iterations` as it is, and adds 1 to
    `stale_count`. Without `computed_at`, as in `fit`, nothing is stale.

    Args:
        optimizer: The Keras optimizer that applies the gradients.
        staleness: The highest staleness at which a gradient is still applied. Below 0, every
            gradient that has a `computed_at` is dropped.
        *args: `name` by position or, as in TensorFlow 1, `use_locking` and then `name`.
        name: The optimizer's name.
        opt: The name that TensorFlow 1 has for `optimizer`.
        use_locking: Whether checking and counting a gradient must be atomic. On TensorFlow they
            always are, so both values give the same result. No lock is held during the update.

    Attributes:
        stale_count: A variable that counts the dropped gradients.
        stale_share: `stale_count / (iterations + 1)`.

    Example:
        Two workers read step 0, so the second one's gradient is stale by the time it arrives.

        >>> import keras, rowwise
        >>> optimizer = rowwise.DropStaleGradientOptimizer(keras.optimizers.SGD(1.0), staleness=0)
        >>> weights, gradient = keras.Variable([0.0, 1.0]), keras.ops.array([-1.0, -1.0])
        >>> first, second = optimizer.read_step(), optimizer.read_step()
        >>> optimizer.apply([gradient], [weights], computed_at=first)
        >>> optimizer.apply([gradient], [weights], computed_at=second)
        >>> weights.numpy().tolist(), int(optimizer.stale_count.numpy())
        ([1.0, 2.0], 1)
    """

    def __init__(
        self,
        optimizer: Any = None,
        staleness: int | None = None,
        *args: Any,
        name: str | None = None,
        opt: Any = None,
        use_locking: bool = False,
    ) -> None:
        names = args[1:] if args and isinstance(args[0], bool) else args
        if len(names) + (name is not None) > 1:
            raise TypeError(f"Only use_locking and a name may follow staleness; got {args!r}.")
        if not isinstance(staleness, Integral) or isinstance(staleness, bool):
            raise ValueError(f"staleness must be a whole number of steps, not {staleness!r}.")
        optimizer = arguments.either(optimizer=optimizer, opt=opt)
        super().__init__([optimizer], name=names[0] if names else name)
        self.staleness: int = int(staleness)
        with backend.beside(self.iterations):
            self.stale_count: Variable = self.add_variable(
                (), dtype="int", aggregation="only_first_replica", name="stale_count"
            )
        self._locked: Locked = backend.lock(self.iterations)

    @property
    def stale_share(self) -> Tensor:
        """The number of dropped gradients, divided by `iterations + 1`."""
        return ops.cast(self.stale_count, "float32") / ops.cast(self.iterations + 1, "float32")

    def counters(self) -> list[Variable]:
        return [self.iterations, self.stale_count]

    def create_state(self, variables: list[Variable]) -> None:
        self.build_child(self._children[0], variables)

    def read_step(self) -> Tensor:
        """Return the number of steps applied so far, as a copy that later steps do not change.

        Example:
            >>> import keras, rowwise
            >>> optimizer = rowwise.DropStaleGradientOptimizer(keras.optimizers.SGD(), 0)
            >>> step = optimizer.read_step()
            >>> optimizer.apply([keras.ops.ones(2)], [keras.Variable([0.0, 1.0])], step)
            >>> int(step), int(optimizer.read_step())
            (0, 1)
        """
        return self.iterations + 0

    @backend.keeps_updates_sparse
    def apply(
        self,
        grads: Sequence[Tensor],
        trainable_variables: Sequence[Variable] | None = None,
        computed_at: Tensor = None,
    ) -> None:
        """Apply the gradients, unless they are stale.

        Args:
            grads: One gradient for each variable.
            trainable_variables: The variables. The default is those that the optimizer was built
                for.
            computed_at: What `read_step` returned before the gradients were computed. Without it,
                they are always applied.
        """
        if self.is_empty_call(grads):
            return
        pairs = self.pair_up(grads, trainable_variables)
        step = partial(self.apply_child, self._children[0], pairs)
        if computed_at is None:
            step()
            self.iterations.assign_add(1)
        else:
            changed = [*(variable for _, variable in pairs), *self.variables]
            backend.branch(self.admit(computed_at, grads), step, changed)

    def admit(self, computed_at: Tensor, grads: Sequence[Tensor]) -> Tensor:
        """Return whether gradients are fresh, and count them as a step or as dropped.

        The check and the count are atomic. `apply` calls this, so call it yourself only to apply
        the gradients in a way of your own.

        Args:
            computed_at: What `read_step` returned before the gradients were computed.
            grads: The gradients. In a graph, the check waits until they have been computed.

        Example:
            >>> import keras, rowwise
            >>> optimizer = rowwise.DropStaleGradientOptimizer(keras.optimizers.SGD(), 1)
            >>> step, grads = optimizer.read_step(), [keras.ops.ones(2)]
            >>> [bool(optimizer.admit(step, grads)) for _ in range(3)]
            [True, True, False]
        """
        if isinstance(computed_at, keras.Variable) or hasattr(computed_at, "assign"):
            raise TypeError(
                "computed_at is a variable, which would always look fresh. Pass `read_step()`."
            )
        computed_at = ops.cast(computed_at, self.iterations.dtype)

        def check_and_count() -> list[Tensor]:
            is_fresh = self.read_step() - computed_at <= self.staleness
            applied = ops.cast(is_fresh, self.iterations.dtype)
            self.iterations.assign_add(applied)
            self.stale_count.assign_add(1 - applied)
            # The lock is held until the results are ready, and these reads follow the writes.
            return [is_fresh, *(counter + 0 for counter in self.counters())]

        return self._locked(check_and_count, [computed_at, *grads])[0]

    def apply_gradients(
        self, grads_and_vars: Iterable[tuple[Tensor, Variable]], computed_at: Tensor = None
    ) -> Variable:
        """Do as `apply` does for (gradient, variable) pairs, and return `iterations`."""
        pairs = list(grads_and_vars)
        self.apply([g for g, _ in pairs], [variable for _, variable in pairs], computed_at)
        return self.iterations

    def get_config(self) -> dict[str, Any]:
        inner = keras.optimizers.serialize(self._children[0])
        return {"optimizer": inner, "staleness": self.staleness, "name": self.name}

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> Self:
        inner = keras.optimizers.deserialize(config["optimizer"], custom_objects)
        return cls(**{**config, "optimizer": inner})
