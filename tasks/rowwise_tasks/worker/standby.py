"""The trainer that an idle worker keeps ready, since loading a runtime takes seconds."""

import json
import subprocess
from contextlib import suppress
from typing import Any

from rowwise_tasks.config import Backend, Config
from rowwise_tasks.store.jobs import Lease
from rowwise_tasks.worker import processes
from rowwise_tasks.worker.hardware import Hardware


class Standby:
    """A trainer process that has loaded the `backend` runtime, and waits for a job.

    Each process serves one attempt, so every attempt still begins in a fresh one.
    """

    def __init__(self, config: Config, backend: Backend, hardware: Hardware | None = None) -> None:
        self.backend, self._config, self._hardware = backend, config, hardware
        self._waiting: subprocess.Popen[str] | None = None

    def ready(self) -> subprocess.Popen[str]:
        """Return the waiting trainer, starting one if there is none or it has died."""
        if self._waiting is None or self._waiting.poll() is not None:
            self.close()
            self._waiting = self._spawn(self.backend)
        return self._waiting

    def assign(self, lease: Lease, threads: int | None, backend: Backend) -> subprocess.Popen[str]:
        """Give an attempt to a trainer with this runtime. The caller now owns the process."""
        if backend == self.backend:
            trainer, self._waiting = self.ready(), None
        else:
            self.close()
            trainer = self._spawn(backend)
        with suppress(BrokenPipeError):  # It has just died, as the caller will find.
            processes.tell(trainer, json.dumps([*lease, threads]))
        return trainer

    def close(self) -> None:
        """Kill the waiting trainer, if there is one."""
        if self._waiting:
            self._waiting.kill()
            self._waiting.communicate()
            self._waiting = None

    def _spawn(self, backend: Backend) -> subprocess.Popen[str]:
        output: dict[str, Any] = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        module, hardware = "rowwise_tasks.training.trainer", self._hardware
        return processes.spawn(
            self._config, module, hardware=hardware, backend=backend, errors="replace", **output
        )
