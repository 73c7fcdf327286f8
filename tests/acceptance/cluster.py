"""An API and workers as processes, each of which can be ended and replaced."""

import subprocess
from contextlib import ExitStack, contextmanager, suppress

import httpx
import psutil

from rowwise_tasks.config import Config
from rowwise_tasks.jobs.service import Service
from tests.acceptance.processes import descendants, environment, running
from tests.api import Api, until
from tests.servers import free_port, postgresql_database, redis_server

STACKS = ("sqlite", "postgresql")


class Cluster:
    def __init__(self, stack, folder, workers, **settings):
        self._stack, self._env = stack, environment(folder, **settings)
        self._log = stack.enter_context((folder / "cluster.log").open("a"))
        self.service = Service.open(Config(home=folder / "home", **settings))
        stack.callback(self.service.database.engine.dispose)
        self._port = str(free_port())
        # No connection is kept, as the server at its other end may be a new one.
        http = httpx.Client(
            base_url=f"http://127.0.0.1:{self._port}",
            timeout=120,
            trust_env=False,
            limits=httpx.Limits(max_keepalive_connections=0),
        )
        self.api = Api(stack.enter_context(http))
        self.workers = [self._start("worker") for _ in range(workers)]
        self.start_server()

    def start_server(self):
        def answers():
            with suppress(httpx.TransportError):
                return self.api.http.get("/healthz").is_success

        self.server = self._start("serve", "--workers", "0", "--port", self._port)
        until(answers)

    def replace(self, worker):
        worker.wait(120)
        self.workers[self.workers.index(worker)] = self._start("worker")

    def trainer_of(self, worker):
        with suppress(psutil.NoSuchProcess):
            return next(iter(descendants(worker, "trainer")), None)

    def _start(self, *arguments):
        output = {"stdout": self._log, "stderr": subprocess.STDOUT}
        return self._stack.enter_context(running(self._env, *arguments, **output))


@contextmanager
def cluster_on(name, folder, workers, **settings):
    """On SQLite with the embedded broker, or on PostgreSQL with Redis."""
    with ExitStack() as stack:
        if name == "postgresql":
            settings["database_url"] = stack.enter_context(postgresql_database())
            settings["broker_url"] = stack.enter_context(redis_server()).url
        yield Cluster(stack, folder, workers, **settings)
