"""One process of a cluster: a bare TensorFlow server, which the trainer tells what to do.

Run as a module, it exits when its parent does.
"""

import os
import sys
import threading
from importlib import import_module

from rowwise_tasks.config import ClusterSpec
from rowwise_tasks.errors import Refusal
from rowwise_tasks.training.runtimes.tensorflow.parameter_servers import loopback
from rowwise_tasks.worker import processes


def serve(cluster: ClusterSpec, role: str, index: int) -> None:
    """Run a TensorFlow server as this node of the cluster, until the process ends."""
    with processes.loading_libraries():
        tf = processes.load_runtime()
        import_module("rowwise_tasks.training.runtime_api.active")  # For exact float32 products.
    import_module("rowwise_tasks.training.runtimes.tensorflow.strategies").share_gpus()
    address = getattr(cluster, role)[index]
    try:
        server = tf.distribute.Server(cluster.model_dump(), role, index, "grpc", start=False)
    except tf.errors.OpError:
        raise Refusal(f"Cannot listen at {address}. Is the port taken?") from None
    loopback.confine(address)
    server.start()
    threading.Event().wait()  # Unlike `server.join`, this lets signals through.


if __name__ == "__main__":
    processes.when_parent_is_gone(lambda: os._exit(0))
    try:
        serve(ClusterSpec.model_validate_json(sys.argv[1]), sys.argv[2], int(sys.argv[3]))
    except Refusal as refusal:
        print(refusal, file=sys.stderr, flush=True)
        os._exit(2)
