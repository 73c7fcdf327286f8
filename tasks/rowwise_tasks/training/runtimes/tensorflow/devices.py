"""Keras variables on TensorFlow's devices: a local one, a parameter server, or replicas."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
import tensorflow as tf

from rowwise.arrays import Array
from rowwise.backends.active import backend
from rowwise.backends.portable import Tensor, Variable
from rowwise_tasks.training.runtime_api.base import Devices, Loop, NewVariables
from rowwise_tasks.training.runtime_api.padding import padded, padded_rows
from rowwise_tasks.worker.hardware import remote_tpu


def compiled(function: Callable[..., Any]) -> Any:
    """Compile a function with XLA, without AutoGraph."""
    return tf.function(function, jit_compile=True, autograph=False)


class NamedDevice(Devices):
    """A device anywhere in a cluster, by TensorFlow's name for it."""

    def __init__(
        self, name: str, accelerator: str = "cpu", count: int = 1, is_host: bool = False
    ) -> None:
        super().__init__(accelerator, count, is_host)
        self.name = name

    def scope(self) -> AbstractContextManager[Any]:
        """Return a context in which new variables are placed here."""
        return tf.device(self.name)

    def create(self, make: Callable[[], NewVariables], given: Sequence[Variable] = ()) -> None:
        with self.scope():
            make()

    def assign(self, variable: Variable, value: Array) -> None:
        for copy in _copies(variable):
            copy.assign(np.asarray(value, variable.dtype))

    def read_rows(self, variable: Variable, rows: Array) -> Array:
        first = _copies(variable)[0]
        with tf.device(first.device):
            return backend.gather(first, tf.constant(rows)).numpy()

    def write_rows(self, variable: Variable, rows: Array, values: Array) -> None:
        for copy in _copies(variable):
            with tf.device(copy.device):
                backend.scatter(copy, tf.constant(rows), values)

    def upload(self, arrays: Sequence[Array]) -> Sequence[Tensor]:
        with tf.device(self.name):
            return [tf.identity(array) for array in arrays]

    def compile(
        self,
        function: Callable[..., Any],
        variables: Sequence[Variable] = (),
        assigns: bool = False,
    ) -> Callable[..., Any]:
        program = compiled(function)

        def run(*arguments: Any) -> Any:
            with tf.device(self.name):
                return program(*arguments)

        return run

    def compile_loop(self, step: Callable[..., Tensor], variables: Sequence[Variable]) -> Loop:
        def loop(window: Sequence[Tensor], start: Tensor, stop: Tensor) -> Tensor:
            positions = tf.range(window[0].shape[0])

            def body(index: Tensor, losses: Tensor) -> tuple[Tensor, Tensor]:
                loss = step(*(tf.gather(x, index) for x in window))
                return index + 1, tf.where(positions == index, loss, losses)

            initial = start, tf.zeros(positions.shape)
            return tf.while_loop(lambda index, _: index < stop, body, initial)[1]

        run = self.compile(loop)
        # As Python's integers, each pair of bounds would be compiled separately.
        return lambda window, start, stop: run(window, np.int32(start), np.int32(stop))


class OneDevice(NamedDevice):
    """A device of this process, on which only XLA touches the tables.

    After one of TensorFlow's own gathers or scatters, XLA would copy the table in every call.
    """

    def __init__(self, accelerator: str, index: int = 0) -> None:
        # With a TPU pod, a bare `CPU:0` is on another machine.
        here = "/job:localhost/replica:0/task:0" if remote_tpu() else ""
        name = f"{here}/device:{accelerator.upper()}:{index}"
        super().__init__(name, accelerator, is_host=accelerator == "cpu")
        self._gather, self._scatter = self.compile(backend.gather), self.compile(backend.scatter)

    def create(self, make: Callable[[], NewVariables], given: Sequence[Variable] = ()) -> None:
        with self.scope():
            by_row, _ = make()
            if self.is_host:
                _unshare([*given, *by_row])

    def read_rows(self, variable: Variable, rows: Array) -> Array:
        gathered = self._gather(variable.value, padded_rows(rows, variable.shape[0]))
        return gathered.numpy()[: len(rows)].copy()

    def write_rows(self, variable: Variable, rows: Array, values: Array) -> None:
        rows = padded_rows(rows, variable.shape[0])
        self._scatter(variable.value, rows, padded(values, len(rows)))


class Replicas(NamedDevice):
    """The devices of a mirrored or TPU strategy. Compiled code runs on the first."""

    def __init__(self, strategy: Any, accelerator: str) -> None:
        first = strategy.extended.worker_devices[0]
        super().__init__(first, accelerator, strategy.num_replicas_in_sync)
        self.strategy = strategy

    def scope(self) -> AbstractContextManager[Any]:
        return self.strategy.scope()


def _copies(variable: Variable) -> Sequence[Any]:
    """Return the variable's copy on each replica."""
    return getattr(variable.value, "values", [variable.value])


def _unshare(variables: Sequence[Variable]) -> None:
    """Give each variable its own memory, since NumPy will write to it.

    A slot that starts as a copy shares its table's memory until TensorFlow writes to either.
    """
    users: dict[int, Variable] = {}
    for variable in variables:
        address = np.from_dlpack(variable.value.read_value()).ctypes.data
        if users.setdefault(address, variable) is not variable:
            variable.assign(tf.raw_ops.DeepCopy(x=variable.value))
