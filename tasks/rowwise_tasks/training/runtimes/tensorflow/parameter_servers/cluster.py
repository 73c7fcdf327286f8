"""A trainer's connection to a `ParameterServerStrategy` cluster, whose coordinator it is."""

import math
import signal
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from itertools import accumulate
from typing import Any

import tensorflow as tf

from rowwise_tasks.config import ClusterSpec
from rowwise_tasks.data.progress import Progress, no_progress
from rowwise_tasks.errors import Refusal, Unreachable
from rowwise_tasks.training.runtimes.tensorflow.parameter_servers import loopback
from rowwise_tasks.worker.hardware import is_listening

_POLL_SECONDS = 0.1
_LOST = tf.errors.UnavailableError, tf.errors.AbortedError, tf.errors.CancelledError


class Cluster:
    """A connection to a cluster's servers and workers. A process can connect only once."""

    def __init__(
        self,
        spec: ClusterSpec,
        accelerator: str,
        timeout: float,
        tend: Callable[[], None],
        progress: Progress = no_progress,
    ) -> None:
        """Wait for every node to listen, and connect.

        Args:
            spec: The nodes' addresses.
            accelerator: The kind of device that the workers compute on.
            timeout: The seconds that a node may take to answer.
            tend: Called repeatedly during waits, to restart local workers that died.
            progress: Told which node is being waited for.
        """
        self._timeout, self._tend = timeout, tend
        self.accelerator, self.workers = accelerator, len(spec.worker)
        self.device = f"/device:{accelerator.upper()}:0"
        self.servers = [f"/job:ps/replica:0/task:{i}/device:CPU:0" for i in range(len(spec.ps))]
        self._await_nodes([*spec.ps, *spec.worker], progress)
        resolver = tf.distribute.cluster_resolver.SimpleClusterResolver(
            tf.train.ClusterSpec(spec.model_dump()), rpc_layer="grpc"
        )
        try:
            self.strategy = tf.distribute.ParameterServerStrategy(resolver)
        except tf.errors.UnknownError:
            raise Unreachable(f"Cannot listen at {spec.chief[0]}. Is the port taken?") from None
        loopback.confine(spec.chief[0])
        devices = {device.name for device in tf.config.list_logical_devices()}
        for index, address in enumerate(spec.worker):
            if f"/job:worker/replica:0/task:{index}{self.device}" not in devices:
                raise Refusal(
                    f"The cluster's worker at {address} has no {accelerator.upper()}. Start it on "
                    "one, or change the job's accelerator."
                )
        self._coordinator = tf.distribute.coordinator.ClusterCoordinator(self.strategy)
        self._waiters = ThreadPoolExecutor(4 * self.workers, "step")
        self._traced: dict[Any, Any] = {}
        self._to_free: list[Any] = []
        self._closed = threading.Event()
        threading.Thread(target=self._watch_servers, daemon=True).start()

    def hold(self, variables: Iterable[Any]) -> None:
        """Register variables on the servers, for `close` to free."""
        self._to_free += variables

    def close(self) -> None:
        """Free the tables on the servers.

        A server would otherwise keep them for ten minutes, beside those of the next attempt.
        """
        for variable in self._to_free:
            with suppress(tf.errors.OpError), tf.device(variable.device):
                empty = tf.zeros(0, variable.dtype)
                tf.raw_ops.AssignVariableOp(resource=variable.handle, value=empty)
        self._closed.set()

    def schedule(self, step: Any, arguments: tuple[Any, ...]) -> Future[Any]:
        """Queue a step for the first free worker. If that dies, another runs the step again."""
        arrays = tf.nest.flatten(arguments)
        key = step, tuple((x.dtype, x.shape) for x in arrays)
        if key not in self._traced:
            self._traced[key] = _from_bytes(step, arguments)
        packed = tf.constant(b"".join(x.tobytes() for x in arrays))
        result = self._coordinator.schedule(self._traced[key], (packed,))
        return self._waiters.submit(self._fetch, result)

    def tend(self, seconds_waited: float) -> None:
        """Look after the local nodes, and give up if the wait has passed the timeout."""
        self._tend()
        if seconds_waited > self._timeout:
            raise Unreachable(f"The cluster finished no step in {self._timeout:.0f} seconds.")

    def _fetch(self, result: Any) -> Any:
        """Wait for a step's result, retrying while another worker takes the step over.

        If a worker dies just after a step, each fetch raises a new error until another has run it.
        Once the coordinator has given up on a step, each fetch raises the very same error object.
        """
        last = None
        while True:
            try:
                return result.fetch()
            except tf.errors.OpError as error:
                if error is last or self._closed.wait(_POLL_SECONDS):
                    raise
                last = error

    def _watch_servers(self) -> None:
        """Ping the servers, and end this process with an alarm signal if one is frozen.

        A call to a frozen server has no deadline, and may hold the GIL.
        """
        while not self._closed.is_set():
            signal.alarm(math.ceil(self._timeout))
            for server in self.servers:
                with suppress(tf.errors.OpError), tf.device(server):  # Other calls report that.
                    tf.raw_ops.Timestamp().numpy()
            self._closed.wait(self._timeout / 10)
        signal.alarm(0)

    def _await_nodes(self, addresses: list[str], progress: Progress) -> None:
        """Wait until every node listens. TensorFlow would wait for ever, and not say for which."""
        deadline = time.monotonic() + self._timeout
        for index, address in enumerate(addresses):
            while not is_listening(address):
                progress(f"waiting for the node at {address}", index / len(addresses))
                self._tend()
                if time.monotonic() > deadline:
                    raise Unreachable(f"The cluster's node at {address} does not answer.")
                time.sleep(_POLL_SECONDS)


def _from_bytes(step: Any, like: tuple[Any, ...]) -> Any:
    """Trace a step so that it takes all its arrays as one string of bytes.

    Each separate argument would cost a call to a worker.

    It is traced here. The coordinator would trace it in the strategy's scope, in which Keras
    takes itself to be one of several replicas.
    """
    arrays = tf.nest.flatten(like)
    starts = accumulate((x.nbytes for x in arrays), initial=0)

    def unpack_and_step(packed: Any) -> Any:
        tensors = [
            tf.reshape(
                tf.io.decode_raw(tf.strings.substr(packed, start, x.nbytes), x.dtype), x.shape
            )
            for x, start in zip(arrays, starts, strict=False)
        ]
        return step(*tf.nest.pack_sequence_as(like, tensors))

    function = tf.function(unpack_and_step, autograph=False)
    return function.get_concrete_function(tf.TensorSpec((), tf.string))


@contextmanager
def explaining_lost_nodes() -> Iterator[None]:
    """Turn TensorFlow's errors for a lost node into `Unreachable`.

    Any call to a server may find it gone. The next attempt then restores a checkpoint.
    """
    try:
        yield
    except _LOST as error:
        details = " ".join(error.message.split())[:300]
        lost = "A parameter server was lost, and its rows with it"
        if "remote target /job:worker" in error.message and "/job:ps" not in error.message:
            lost = "A cluster worker was lost, and no other took its step"
        raise Unreachable(f"{lost}: {details}") from None
