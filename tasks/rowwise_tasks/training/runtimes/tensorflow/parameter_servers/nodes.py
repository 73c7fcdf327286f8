"""The processes of a cluster on this machine. Nothing here loads TensorFlow."""

import logging
import socket
import subprocess
from collections.abc import Callable
from contextlib import ExitStack

from rowwise_tasks.config import ClusterSpec, Config
from rowwise_tasks.errors import Refusal, Unreachable
from rowwise_tasks.worker import backends, processes
from rowwise_tasks.worker.hardware import Hardware

log = logging.getLogger(__name__)


def run_node(
    config: Config, role: str, index: int, hardware: Hardware, say: Callable[[str], None]
) -> None:
    """Run one node of the cluster in `ROWWISE_CLUSTER`, until it is interrupted."""
    if config.cluster is None:
        raise Refusal("Set ROWWISE_CLUSTER to the addresses of the chief, worker and ps processes.")
    addresses = getattr(config.cluster, role)
    if index >= len(addresses):
        raise Refusal(f"ROWWISE_CLUSTER lists {role} 0 to {len(addresses) - 1}, and no {index}.")
    if hardware.accelerator not in (("cpu",) if role == "ps" else ("cpu", "gpu")):
        raise Refusal("A cluster's servers use the CPU, and its workers a CPU or a GPU.")
    if not backends.is_usable("tensorflow", hardware.accelerator):
        command = backends.install_command("tensorflow", hardware.accelerator)
        raise Refusal(f"A cluster's nodes need TensorFlow. Install it with: {command}")
    say(f"Starting {role} {index} at {addresses[index]}. It runs whatever reaches that port.")
    with _spawn(config, config.cluster, role, index, hardware) as process:
        raise Refusal(f"The node exited with status {process.wait()}.")


class LocalNodes:
    """The workers and parameter servers that one attempt starts on this machine."""

    def __init__(self, config: Config, workers: list[Hardware], servers: int) -> None:
        self._config, self._hardware = config, {"worker": workers, "ps": [Hardware()] * servers}
        chief, *others = _free_addresses(1 + len(workers) + servers)
        self.spec = ClusterSpec(chief=[chief], worker=others[servers:], ps=others[:servers])
        self.processes = {
            (role, index): self._start(role, index)
            for role, each in self._hardware.items()
            for index in range(len(each))
        }

    def tend(self) -> None:
        """Restart any worker that died.

        A dead server raises `Unreachable`, since its rows are lost.
        """
        for (role, index), process in self.processes.items():
            if process.poll() is None:
                continue
            if role == "ps":
                raise Unreachable(
                    f"Parameter server {index} exited with status {process.returncode}."
                )
            log.warning(
                "Cluster worker %d exited with %d. Starting another.", index, process.returncode
            )
            process.communicate()
            self.processes[role, index] = self._start(role, index)

    def close(self) -> None:
        """Kill the nodes, and wait for them."""
        for process in self.processes.values():
            process.kill()
            process.communicate()

    def _start(self, role: str, index: int) -> subprocess.Popen[str]:
        return _spawn(self._config, self.spec, role, index, self._hardware[role][index])


def _spawn(
    config: Config, cluster: ClusterSpec, role: str, index: int, hardware: Hardware
) -> subprocess.Popen[str]:
    module = "rowwise_tasks.training.runtimes.tensorflow.parameter_servers.node"
    arguments = cluster.model_dump_json(), role, index
    return processes.spawn(config, module, *arguments, hardware=hardware, backend="tensorflow")


def _free_addresses(count: int) -> list[str]:
    with ExitStack() as held:
        sockets = [held.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [f"127.0.0.1:{each.getsockname()[1]}" for each in sockets]
