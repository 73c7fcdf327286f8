"""What the optimizers need under TensorFlow's strategies: replicas, and parameter servers."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any

import tensorflow as tf

from rowwise.backends.portable import Tensor

_ARE_SUMMED = ContextVar("are_summed", default=False)  # Each replica has a thread of its own.


@contextmanager
def already_summed() -> Iterator[None]:
    """Within this context, treat each replica's gradients as the sum over all replicas."""
    token = _ARE_SUMMED.set(True)
    try:
        yield
    finally:
        _ARE_SUMMED.reset(token)


@contextmanager
def summed_over_replicas(grads: Sequence[Tensor]) -> Iterator[list[Tensor]]:
    """Yield the gradients summed over all replicas, unless an outer context has summed them."""
    replica = _replica()
    if replica is None or replica.num_replicas_in_sync == 1 or _ARE_SUMMED.get():
        yield list(grads)
        return
    given = {index: _plain(g) for index, g in enumerate(grads) if g is not None}
    sums = replica.all_reduce("SUM", given) if given else {}
    with already_summed():
        yield [sums.get(index) for index in range(len(grads))]


def branch(condition: Tensor, change: Callable[[], None]) -> None:
    """Run `change` only if the condition holds, on every replica.

    Replicas cannot synchronize inside a `tf.cond`, so one `tf.cond` goes around all of them.
    """

    def around_all(strategy: Any, conditions: Any, changes: Any) -> None:
        def run() -> None:
            strategy.extended.call_for_each_replica(lambda own: own(), args=(changes,))

        tf.cond(strategy.experimental_local_results(conditions)[0], run, lambda: None)

    if replica := _replica():
        replica.merge_call(around_all, args=(condition, change))
    else:
        tf.cond(condition, change, lambda: None)


def is_on_server(variable: Any) -> bool:
    """Return whether a variable is on a parameter server."""
    return variable.device.startswith("/job:ps/")


def beside(variable: Any) -> AbstractContextManager[Any]:
    """Return a context that puts new variables on this one's parameter server.

    By default the strategy would give each to the next server in turn.
    """
    strategy = tf.distribute.get_strategy()
    if isinstance(strategy, tf.distribute.ParameterServerStrategy):
        return strategy.extended.colocate_vars_with(variable)
    return nullcontext()


class Lock:
    """A lock that is placed on the same machine as a variable.

    A worker that dies cannot hold it, since no op under it runs anywhere else.
    """

    def __init__(self, variable: Any) -> None:
        self._variable = variable
        self._section: Any = None

    def run(self, action: Callable[[], Tensor], after: Sequence[Tensor]) -> Tensor:
        """Run `action` under the lock, once the tensors in `after` have been computed.

        Under a strategy it runs once for all the replicas.
        """

        def for_all(strategy: Any, actions: Any, waits: Any) -> Tensor:
            first = strategy.experimental_local_results(actions)[0]
            return self._run(first, tf.nest.flatten(strategy.experimental_local_results(waits)))

        if tf.__internal__.get_enclosing_xla_context():
            return action()  # XLA locks the variables of what it compiles.
        waits = [x.values if isinstance(x, tf.IndexedSlices) else x for x in after if x is not None]
        if replica := _replica():
            return replica.merge_call(for_all, args=(action, waits))
        return self._run(action, waits)

    def _run(self, action: Callable[[], Tensor], after: Sequence[Tensor]) -> Tensor:
        device = tf.DeviceSpec.from_string(self._variable.device)
        with tf.device(device.replace(device_type="CPU", device_index=0).to_string()):
            self._section = self._section or tf.CriticalSection()
            # A graph would otherwise run this at once, before any gradient is computed.
            with tf.control_dependencies([x for x in after if tf.is_tensor(x)]):
                return self._section.execute(action, exclusive_resource_access=False)


def _replica() -> Any:
    """Return the replica context, or None outside a strategy's `run`."""
    return tf.distribute.get_replica_context() if tf.distribute.has_strategy() else None


def _plain(gradient: Tensor) -> Tensor:
    """Convert `DistinctRows` to plain `tf.IndexedSlices`, as ids repeat across replicas."""
    if isinstance(gradient, tf.IndexedSlices):
        return tf.IndexedSlices(gradient.values, gradient.indices, gradient.dense_shape)
    return gradient
