"""Every use of a private part of Keras' optimizer. A test fails when Keras changes one."""

from collections.abc import Hashable

import keras

from rowwise.optimizers import rows
from rowwise.optimizers.rows import Variable
from rowwise.optimizers.rules import Tensor


class HookedOptimizer(keras.optimizers.Optimizer):
    def variable_key(self, variable: Variable) -> Hashable:
        """The same for a Keras variable, its `tf.Variable`, and each replica of that."""
        return self._var_key(variable)

    def variables_or_built(self, variables: list[Variable] | None) -> list[Variable]:
        """The variables of a call to `apply`, which may leave them out once built."""
        if variables is None and not self.built:
            raise ValueError(
                "Pass the variables with their gradients, or call `optimizer.build(variables)`."
            )
        return list(self._trainable_variables if variables is None else variables)

    def _clip_gradients(self, grads: list[Tensor]) -> list[Tensor]:
        # Keras would turn a sparse gradient into a whole table. With repeats summed, its rows
        # alone have the same norm.
        clipped = super()._clip_gradients([rows.values_of(grad) for grad in grads])
        return [rows.with_values(*pair) for pair in zip(grads, clipped, strict=True)]
