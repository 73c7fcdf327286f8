"""Turns an optimizer's own rule into a loop over one row, so that no rule is written twice.

TensorFlow traces the rule, and each operation of the trace becomes one line of scalar code.
"""

from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from rowwise.backends.portable import Tensor
from rowwise.optimizers.row_optimizer import RowOptimizer

_EXPRESSIONS = {
    "Abs": "abs({0})",
    "AddV2": "{0} + {1}",
    "Equal": "{0} == {1}",
    "Maximum": "np.maximum({0}, {1})",
    "Minimum": "np.minimum({0}, {1})",
    "Mul": "{0} * {1}",
    "Neg": "-{0}",
    "Pow": "{0} ** {1}",
    "RealDiv": "{0} / {1}",
    "Rsqrt": "np.float32(1) / np.sqrt({0})",
    "SelectV2": "{1} if {0} else {2}",
    "Sign": "np.float32({0} > 0) - np.float32({0} < 0) if {0} == {0} else {0}",
    "Sqrt": "np.sqrt({0})",
    "Sub": "{0} - {1}",
    "Tanh": "np.tanh({0})",
}
_SAME_VALUES = ("BroadcastTo", "Identity", "Reshape")


def row_update_source(optimizer: RowOptimizer[Any], width: int, ranks: Mapping[str, int]) -> str:
    """Return the source of a function that changes one row in place.

    It is `update(source, table, slots, row, g, rate)`, and ignores its first argument. `slots` is a
    tuple of matrices, in the order of `ranks`. A slot of rank 1 has one column.
    """
    with tf.Graph().as_default():
        trace = _Trace(width)
        w, g = trace.input("table[row, j]", 2), trace.input("g[j]", 2)
        places = {
            name: f"slots[{index}][row, {'j' if rank == 2 else 0}]"
            for index, (name, rank) in enumerate(ranks.items())
        }
        slots = {name: trace.input(places[name], rank) for name, rank in ranks.items()}
        (g,) = optimizer.clipped([g])
        w, changed = optimizer.row_rule(w, g, slots, trace.input("rate", 0))
    results = {"table[row, j]": w} | {places[name]: value for name, value in changed.items()}
    return trace.source(results)


class _Trace:
    """Translates a traced rule into Python source.

    Whatever is the same in all of a row's columns is computed once, before the loop over them.
    """

    def __init__(self, width: int) -> None:
        self._loop = f"for j in range({width}):"
        self._width = width
        self._inputs: dict[Any, str] = {}
        self._once: dict[str, list[str]] = {}

    def input(self, place: str, rank: int) -> Tensor:
        """Return a placeholder that the generated code reads from the expression `place`."""
        tensor = tf.compat.v1.placeholder(tf.float32, (1, self._width)[:rank])
        self._inputs[tensor.op] = place
        return tensor

    def source(self, results: Mapping[str, Tensor]) -> str:
        """Return the function that computes these tensors, and stores each in its expression."""
        each: dict[str, str] = {}
        stores = [f"{place} = {self._name(value, each)}" for place, value in results.items()]
        # The stores come last, so that all of the rule sees the old values.
        lines = [
            *(line for lines in self._once.values() for line in lines),
            self._loop,
            *(f"    {line}" for line in (*each.values(), *filter(_is_by_column, stores))),
            *(line for line in stores if not _is_by_column(line)),
        ]
        return "\n    ".join(["def update(source, table, slots, row, g, rate):", *lines])

    def _name(self, tensor: Tensor, each: dict[str, str]) -> str:
        """Return the local that holds this value, and add any lines for the loop to `each`."""
        op = tensor.op
        if op.type in _SAME_VALUES:
            return self._name(op.inputs[0], each)
        name = f"v{op.graph.get_operations().index(op)}"
        if name in each or name in self._once:
            return name
        if op.type == "Max":
            own: dict[str, str] = {}
            term = self._name(op.inputs[0], own)
            body = [*own.values(), f"{name} = np.maximum({name}, {term})"]
            loop = [self._loop, *(f"    {line}" for line in body)]
            self._once[name] = [f"{name} = np.float32(-np.inf)", *loop]
            return name
        if op in self._inputs:
            value, varies = self._inputs[op], _is_by_column(self._inputs[op])
        elif (constant := tf.get_static_value(tensor)) is not None:
            value, varies = f"np.float32({_literal(constant.flat[0])})", False
        else:
            operands = [self._name(operand, each) for operand in op.inputs]
            value = _EXPRESSIONS[op.type].format(*operands)
            varies = any(operand in each for operand in operands)
        if varies:
            each[name] = f"{name} = {value}"
        else:
            self._once[name] = [f"{name} = {value}"]
        return name


def _is_by_column(code: str) -> bool:
    return "j]" in code


def _literal(number: Any) -> str:
    return repr(float(number)).replace("inf", "np.inf")
