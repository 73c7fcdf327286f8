"""The API's side of the predictor process, which does all that needs a runtime."""

import json
import subprocess
import threading
from contextlib import suppress
from typing import IO, Any

from rowwise.settings.faults import Fault
from rowwise_tasks.errors import Conflict, Invalid, Unavailable
from rowwise_tasks.jobs import trained
from rowwise_tasks.jobs.service import Service
from rowwise_tasks.serving import tpu_config
from rowwise_tasks.worker import backends, processes

_PIECE = 1 << 20


class PredictorClient:
    """Sends requests to the predictor one at a time, and starts it whenever it is not running."""

    def __init__(self, service: Service) -> None:
        self._service = service
        self._process: subprocess.Popen[str] | None = None
        self._lock = threading.Lock()

    def predict(self, find: trained.Finder, rows: list[str]) -> dict[str, Any]:
        """Score rows, each a JSON text, and return `predictions`, `unknown_ids` and `job_id`."""
        return self._use(find, {"rows": rows})

    def recommend(self, find: trained.Finder, rows: list[str], **options: Any) -> dict[str, Any]:
        """Return the predictor's recommendations for rows.

        Each row and each candidate is a JSON text. The answer's `recommendations` are one JSON
        text, in pieces.
        """
        return self._use(find, {"rows": rows, "recommend": options})

    def load(self, find: trained.Finder) -> None:
        """Load a model ahead of its first request, or raise `Conflict` if it cannot be read."""
        self._use(find, {})

    def tpu_config(self, job_id: str) -> str:
        """Return a job's `TPUEmbeddingConfiguration`, in protobuf's text format."""
        fields, is_estimated = tpu_config.fields_of(self._service, job_id)
        if not backends.is_usable("tensorflow", "tpu"):
            command = backends.install_command("tensorflow")
            raise Conflict(
                f"The TPU protos need TensorFlow beside the API. Install it with: {command}"
            )
        note = "# Until the first checkpoint, the size of a learned vocabulary is an estimate.\n"
        return note * is_estimated + self._ask({"configuration": fields})["text"]

    def close(self) -> None:
        """Kill the predictor, if it is running."""
        if self._process:
            self._process.kill()
            with suppress(OSError):
                self._process.communicate()
            self._process = None

    def _use(self, find: trained.Finder, request: dict[str, Any]) -> dict[str, Any]:
        """Send a request about a job's best checkpoint, and again if that has been replaced."""
        model = trained.best(self._service.database, find)
        while True:
            answer = self._ask(model | request)
            if "faults" in answer:
                raise Invalid([Fault(tuple(path), detail) for path, detail in answer["faults"]])
            if "unreadable" not in answer:
                return answer | {"job_id": model["job_id"]}
            # Meanwhile a running job may have dropped that checkpoint, or a name have moved on.
            asked, model = model, trained.best(self._service.database, find)
            if model == asked:
                raise Conflict(f"The best checkpoint cannot be read. {answer['unreadable']}")

    def _ask(self, request: dict[str, Any]) -> dict[str, Any]:
        with self._lock:
            if self._process is None or self._process.poll() is not None:
                self.close()
                config, module = self._service.config, "rowwise_tasks.serving.predictor"
                backend = backends.for_predictions(config)
                self._process = processes.spawn(
                    config, module, backend=backend, stdout=subprocess.PIPE
                )
            assert self._process.stdin and self._process.stdout
            with suppress(BrokenPipeError):
                json.dump(request, self._process.stdin)  # In pieces, with no copy of the rows.
                print(file=self._process.stdin, flush=True)
                if (answer := _read_answer(self._process.stdout)) is not None:
                    return answer
            self.close()
            raise Unavailable("The predicting process died. The server's log may say why.")


def _read_answer(output: IO[str]) -> dict[str, Any] | None:
    """Read one answer, or return None if the process ended before all of it came."""
    if not (line := output.readline()):
        return None
    answer = json.loads(line)
    if size := answer.pop("characters"):
        pieces = [output.read(min(_PIECE, size - start)) for start in range(0, size, _PIECE)]
        return answer | {"recommendations": pieces} if sum(map(len, pieces)) == size else None
    return answer
