"""The interface that each backend implements, with defaults written in `keras.ops`."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from itertools import accumulate
from typing import Any, Self, TypeVar

import numpy as np
from keras import ops

Tensor = Any
Variable = Any
"""A Keras variable or a raw `tf.Variable`."""
Function = TypeVar("Function", bound=Callable[..., Any])
RowUpdate = Callable[["DistinctRows", Variable, dict[str, Variable], Tensor], None]
"""A function that applies a sparse gradient, given the variable, its slots and the rate."""
Locked = Callable[[Callable[[], Tensor], Sequence[Tensor]], Tensor]
"""A function that runs another atomically, once some tensors have been computed."""


class DistinctRows:
    """A sparse gradient in which no id repeats.

    Under XLA, ids past the last row are padding: their updates are dropped.
    """

    def __init__(self, values: Tensor, indices: Tensor, dense_shape: Any) -> None:
        self.values, self.indices, self.dense_shape = values, indices, dense_shape

    def with_values(self, values: Tensor) -> Self:
        """Return a gradient of the same rows, with other values."""
        return type(self)(values, self.indices, self.dense_shape)

    def distinct_values(self) -> Tensor:
        """Return values that hold each id's row once, and so have the dense gradient's norm."""
        return self.values

    def with_distinct_values(self, values: Tensor) -> Self:
        """Return a gradient of the same rows, given a changed copy of `distinct_values`."""
        return self.with_values(values)

    def __truediv__(self, scale: Any) -> Self:
        """Divide the values, which is how Keras undoes a `loss_scale_factor`."""
        return self.with_values(self.values / scale)


class _Untracked:
    """The empty base class for backends that have no checkpoint format of their own."""


class Backend:
    """The operations that differ between backends. Subclasses override what they do better."""

    gives_sparse_gradients = False
    """Whether `look_up` normally leads to a sparse gradient."""
    joins_row_updates = False
    """Whether it pays to run a rule once on the rows of all tables of one width."""
    Trackable: Any = _Untracked
    """A base class that lets the backend's own checkpoints save an optimizer."""

    def sum_repeats(self, gradient: Tensor, variable: Variable) -> Tensor:
        """Sum the repeated ids of a sparse gradient into `DistinctRows`.

        A dense gradient is returned unchanged.
        """
        return gradient

    def sum_all_repeats(self, grads: Sequence[Tensor], variables: Sequence[Variable]) -> list[Any]:
        """Do as `sum_repeats` does, for each gradient and its variable."""
        return list(map(self.sum_repeats, grads, variables))

    def stored_values(self, gradient: Tensor) -> Tensor:
        """Return a tensor that is finite if the gradient is. For a sparse one, it is the rows."""
        return gradient

    def record_division(self, quotient: Tensor, gradient: Tensor, divisor: Tensor) -> None:
        """Note that `quotient` is `gradient / divisor`, so that it is sparse if `gradient` is."""

    def for_stock_optimizer(self, gradient: Tensor, variable: Variable) -> Tensor:
        """Return the gradient in a form that Keras' own optimizers handle correctly."""
        return self.to_dense(self.sum_repeats(gradient, variable), variable)

    def to_dense(self, gradient: Tensor, variable: Variable) -> Tensor:
        """Convert `DistinctRows` to a tensor of the variable's shape.

        A dense gradient is returned unchanged.
        """
        if not isinstance(gradient, DistinctRows):
            return gradient
        return ops.scatter(gradient.indices[:, None], gradient.values, tuple(variable.shape))

    def gather(self, variable: Variable, ids: Tensor) -> Tensor:
        """Read these rows of a variable."""
        return ops.take(variable, ids, axis=0)

    def scatter(self, variable: Variable, ids: Tensor, rows: Tensor) -> None:
        """Overwrite these rows of a variable. No id may repeat."""
        rows = ops.cast(rows, variable.dtype)
        variable.assign(ops.scatter_update(ops.copy(variable), ids[:, None], rows))

    def row_update(self, finish: Callable[..., None]) -> RowUpdate:
        """Return a function that gathers a gradient's rows, and calls `finish` to update them.

        `finish` gets the function's arguments, then the variable's rows, then the slots' rows. Keep
        the result for later steps, since it may hold compiled code.
        """

        def update(gradient: Any, variable: Variable, slots: dict[str, Variable], lr: Any) -> None:
            gathered = {name: self.gather(slot, gradient.indices) for name, slot in slots.items()}
            finish(gradient, variable, slots, lr, self.gather(variable, gradient.indices), gathered)

        return update

    def look_up(self, table: Variable, ids: Tensor) -> Tensor:
        """Read rows in a forward pass, for a vector of ids that are all in range."""
        return self.gather(table, ids)

    def join(self, parts: Sequence[Tensor]) -> Tensor:
        """Concatenate tensors along their first axis. A single one is not copied."""
        return ops.concatenate(parts) if len(parts) > 1 else parts[0]

    def split(self, x: Tensor, sizes: Sequence[Any]) -> Sequence[Tensor]:
        """Cut a tensor along its first axis into parts of these sizes."""
        return ops.split(x, list(accumulate(sizes))[:-1])

    def constant(self, values: tuple[int, ...], like: Tensor) -> Tensor:
        """Return integers as a vector of another tensor's type, on the same device."""
        return ops.convert_to_tensor(np.array(values), like.dtype)

    def padded(self, x: Tensor, padding: int) -> Tensor:
        """Convert a ragged or sparse input to a dense one that is filled with `padding`."""
        return x

    def require(self, holds: Tensor, ids: Tensor, messages: Sequence[str]) -> None:
        """Raise an error that shows an id at which `holds` is false, if there is one.

        The first axis has an entry for each message. Compiled code cannot raise, and skips the
        check.
        """
        if self.is_concrete(holds) and not ops.all(holds):
            place = tuple(np.argwhere(~ops.convert_to_numpy(holds))[0].tolist())
            raise ValueError(f"{messages[place[0]]} {ops.convert_to_numpy(ids[place])}.")

    def is_wide_on_host(self, x: Any) -> bool:
        """Return whether these are integers on the host that Keras may narrow to 32 bits."""
        return isinstance(x, np.ndarray) and x.dtype.kind in "iu"

    def reading_waits(self, x: Tensor) -> bool:
        """Return whether reading a tensor's values would make Python wait for a device."""
        return False

    def keeps_lookups_sparse(self, call: Function) -> Function:
        """Decorate a function that calls `look_up`, so that no compiler makes it dense."""
        return call

    def keeps_updates_sparse(self, apply: Function) -> Function:
        """Decorate an optimizer's `apply`, so that no compiler makes its row updates dense."""
        return apply

    def is_concrete(self, x: Tensor) -> bool:
        """Return whether a tensor has a value now, and is not being traced."""
        return True

    def branch(
        self, condition: Tensor, change: Callable[[], None], variables: list[Variable]
    ) -> None:
        """Run `change`, which assigns to some of `variables`, only if the condition holds."""
        if condition:
            change()

    def summed_over_replicas(self, grads: Sequence[Tensor]) -> AbstractContextManager[list[Tensor]]:
        """Return a context that gives the gradients, summed over all replicas.

        A nested use does not sum them again.
        """
        return nullcontext(list(grads))

    def beside(self, variable: Variable) -> AbstractContextManager[Any]:
        """Return a context in which new variables are placed on the same machine as this one."""
        return nullcontext()

    def count_atomically(self, counter: Variable) -> None:
        """Make a counter's `assign_add` safe for several workers at once."""

    def lock(self, variable: Variable) -> Locked:
        """Return a function that runs others under a lock, which is placed with this variable."""
        return lambda act, after: act()

    def outside_trace(self) -> AbstractContextManager[Any]:
        """Return a context in which assignments run now, outside any function being traced."""
        return nullcontext()
