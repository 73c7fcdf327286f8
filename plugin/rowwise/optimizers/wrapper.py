"""The base class of optimizers that pass gradients on to other optimizers."""

from collections import UserList
from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from rowwise.backends.active import backend
from rowwise.backends.portable import Variable
from rowwise.optimizers import keras_hooks, stacks
from rowwise.optimizers.base import Optimizer
from rowwise.optimizers.keras_hooks import Pairs


class Wrapper(Optimizer):
    """An optimizer that changes no weight itself, and passes gradients on to its children."""

    def __init__(self, children: Sequence[Any], **kwargs: Any) -> None:
        for child in children:
            if not isinstance(child, keras.optimizers.Optimizer):
                raise TypeError(f"Expected a Keras optimizer; got {child!r}.")
            if child.loss_scale_factor or isinstance(child, keras.optimizers.LossScaleOptimizer):
                raise ValueError(
                    f"{child.name} scales the loss, which only the outermost optimizer can do. "
                    f"Wrap the {type(self).__name__} in a LossScaleOptimizer instead."
                )
            if isinstance(child, keras.optimizers.MultiOptimizer):
                raise ValueError(
                    f"{child.name} is a MultiOptimizer, whose children's state cannot be saved "
                    "from here. Use a CompositeOptimizer in its place."
                )
            backend.count_atomically(keras_hooks.step_counter(child))
        super().__init__(learning_rate=0.0, **kwargs)
        # Keras would save the optimizers in a plain list a second time.
        self._children = UserList(children)
        self._proportions = UserList(1.0 for _ in self.leaves())
        if len(set(map(id, self.leaves()))) < len(self.leaves()):
            raise ValueError(
                "One optimizer is given twice. Give it once, with a list of selectors."
            )

    @property
    def optimizers(self) -> Sequence[Any]:
        """The optimizers that hold a learning rate. Keras' callbacks act on each in turn.

        Callbacks look no deeper, so a child that is a wrapper is replaced by its own children.
        """
        return UserList(self.leaves())

    def require_owners(self, variables: list[Variable]) -> None:
        for child in self._children:
            if isinstance(child, Optimizer):
                given = set(map(self.key_of, child.known_variables()))
                child.require_owners([v for v in variables if self.key_of(v) in given])

    def leaves(self) -> list[Any]:
        return [
            leaf
            for child in self._children
            for leaf in (child.leaves() if isinstance(child, Optimizer) else [child])
        ]

    def wrappers(self) -> list[Any]:
        inner = (child.wrappers() for child in self._children if isinstance(child, Optimizer))
        return [self, *(wrapper for wrappers in inner for wrapper in wrappers)]

    def counters(self) -> list[Variable]:
        """Return the wrapper's own state, which is only counters."""
        return [self.iterations]

    @property
    def variables(self) -> list[Variable]:
        inner = (variable for child in self._children for variable in child.variables)
        # Children may share a variable as their learning rate.
        return list({id(variable): variable for variable in (*self.counters(), *inner)}.values())

    def set_weights(self, weights: Sequence[Any]) -> None:
        for variable, value in zip(self.variables, weights, strict=True):
            variable.assign(value)

    @property
    def learning_rate(self) -> Any:
        """The first child's learning rate. Setting it scales every child's by the same factor.

        This property is all that callbacks can reach behind a `LossScaleOptimizer`.
        """
        return self.leaves()[0].learning_rate

    @learning_rate.setter
    def learning_rate(self, rate: Any) -> None:
        leaves = self.leaves()
        if len(leaves) == 1:
            leaves[0].learning_rate = rate
            return
        if callable(rate) or any(keras_hooks.rate_variable(leaf) is None for leaf in leaves):
            raise TypeError(
                f"The rates of {self.name} cannot be set together where there is a schedule. "
                "Set those of `optimizer.optimizers` one by one."
            )
        rates = [float(ops.convert_to_numpy(leaf.learning_rate)) for leaf in leaves]
        if rates[0]:  # A warm-up may start from 0, and the proportions must outlive that.
            self._proportions = UserList(own / rates[0] for own in rates)
        for leaf, proportion in zip(leaves, self._proportions, strict=True):
            leaf.learning_rate = float(rate) * proportion

    def exclude_from_weight_decay(self, var_list: Any = None, var_names: Any = None) -> None:
        for leaf in self.leaves():
            leaf.exclude_from_weight_decay(var_list, var_names)

    def build_child(self, child: Any, variables: list[Variable]) -> None:
        """Build a child for its variables, if any is new to it."""
        if isinstance(child, Optimizer):
            child.build(variables)
        else:
            stacks.refuse_clipnorm(child, variables)
            keras_hooks.grow(child, variables, child.build)

    def apply_child(self, child: Any, pairs: Pairs) -> None:
        """Apply (gradient, variable) pairs with one child, in a form that it handles."""
        grads, variables = [gradient for gradient, _ in pairs], [variable for _, variable in pairs]
        if isinstance(child, Optimizer):
            child.apply(grads, variables)
            return
        with backend.summed_over_replicas(grads) as grads:
            grads = list(map(backend.for_stock_optimizer, grads, variables))
        with keras_hooks.workarounds(child):
            child.apply(grads, variables)
