"""One method for each thing that the service does."""

import hashlib
import io
import os
import re
import time
from collections import deque
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any, Self
from urllib.parse import quote

from rowwise_app.client import answers, files, progress
from rowwise_app.client.answers import Dataset, Job, Json, ModelWithHistory, Sweep
from rowwise_app.client.transport import Transport

_POLL_SECONDS = 0.1
_OUTAGE_SECONDS = 120
"""While waiting, long enough for the service to be restarted."""


class Client:
    """A request that gets no answer is sent again, in a way that cannot act twice.

    Args:
        url: By default `ROWWISE_URL`, or else `rowwise serve`'s own address.
        token: By default `ROWWISE_API_TOKEN`, if `url` is left out too.
        retry_seconds: How long to keep trying.
    """

    def __init__(
        self, url: str | None = None, token: str | None = None, retry_seconds: float = 10
    ) -> None:
        if url is None:
            url = os.environ.get("ROWWISE_URL") or "http://127.0.0.1:8000"
            token = token or os.environ.get("ROWWISE_API_TOKEN")
        self.url, self.token = url, token
        self._transport = Transport(url, token, retry_seconds)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._transport.http.close()

    def upload(self, path: Any, name: str | None = None) -> Dataset:
        """Store a file, or a pandas DataFrame or an Arrow table as Parquet."""
        if hasattr(path, "to_parquet") or hasattr(path, "__arrow_c_stream__"):
            try:
                file = _as_parquet(path)
            except (TypeError, ValueError) as error:
                raise ValueError(
                    f"Give each column one type, as with astype(str): {error}"
                ) from None
            return self._upload(file, f"{(name or 'frame').removesuffix('.parquet')}.parquet")
        with Path(path).expanduser().open("rb") as stored:
            return self._upload(stored, name or Path(path).name)

    def find_upload(self, path: str | os.PathLike[str], name: str | None = None) -> Dataset | None:
        """The data set with this file's content and its name, or this name, if there is one."""
        with Path(path).open("rb") as file:
            return self._find(file, name or Path(path).name) if file.seekable() else None

    def datasets(self) -> Iterator[Dataset]:
        """All uploads, newest first."""
        return self._transport.pages("/v1/datasets")

    def suggest(self, dataset_id: str, **goal: Any) -> answers.Suggestion:
        """A spec to start from, given a `label`, or a `user` and an `item`, and any `format`."""
        return self._transport.call("POST", _path("datasets", dataset_id, "suggest"), json=goal)

    def validate(self, spec: Json) -> answers.Validation:
        """Check a spec, and queue nothing."""
        return self._transport.call("POST", "/v1/jobs/validate", json=spec)

    def submit(self, spec: Json, idempotency_key: str | None = None) -> Job:
        """Queue a job. With a key of your own, even a second run of your program makes no other."""
        return self._transport.create("/v1/jobs", spec, idempotency_key)

    def job(self, job_id: str) -> Job:
        """One job, as it stands."""
        return self._transport.call("GET", _path("jobs", job_id))

    def jobs(self, **filters: Any) -> Iterator[Job]:
        """Newest first, by any of `status`, `kind`, `tag`, `search`, `parent_id` and `sweep_id`."""
        return self._transport.pages("/v1/jobs", **filters)

    def watch(self, job_id: str) -> Iterator[Job]:
        """The job as it goes. The last one given has ended."""
        return self._poll(_path("jobs", job_id), _POLL_SECONDS)

    def wait(self, job_id: str, timeout: float | None = None, show: bool = True) -> Job:
        """The job once it has ended, in any `status`. `show` draws a progress bar meanwhile."""
        states = _within(self.watch(job_id), timeout)
        return progress.follow(self, states) if show else _last(states)

    def events(self, job_id: str, after: int | None = None) -> list[answers.Event]:
        """Oldest first: all, or those after this event's id."""
        return list(self._transport.pages(_path("jobs", job_id, "events"), after=after))

    def metrics(self, job_id: str, after: int | None = None) -> list[answers.Metric]:
        """Likewise, the points of its curves."""
        return list(self._transport.pages(_path("jobs", job_id, "metrics"), after=after))

    def logs(self, job_id: str, after: int | None = None) -> list[answers.LogLine]:
        """Likewise, the lines that its trainers printed."""
        return list(self._transport.pages(_path("jobs", job_id, "logs"), after=after))

    def checkpoints(self, job_id: str) -> list[answers.Checkpoint]:
        """Oldest first."""
        return list(self._transport.pages(_path("jobs", job_id, "checkpoints")))

    def layout(self, job_id: str) -> Json:
        """Its `optimizers` and `tables`."""
        return self._transport.call("GET", _path("jobs", job_id, "layout"))

    def tag(self, job_id: str, tags: Iterable[str]) -> Job:
        """Replace its tags."""
        return self._transport.call(
            "PUT", _path("jobs", job_id, "tags"), json={"tags": _list(tags)}
        )

    def cancel(self, job_id: str) -> Job:
        """Ask it to stop at a checkpoint."""
        return self._transport.call("POST", _path("jobs", job_id, "cancel"))

    def restore(
        self,
        job_id: str,
        checkpoint_id: str | None = None,
        overrides: Json | None = None,
        idempotency_key: str | None = None,
    ) -> Job:
        """A new job that goes on from a checkpoint, by default the latest."""
        body = {"checkpoint_id": checkpoint_id, "overrides": overrides}
        return self._transport.create(_path("jobs", job_id, "restore"), body, idempotency_key)

    def predict(self, job_id: str, rows: Any) -> answers.Predictions:
        """Score up to 100,000 dicts, or a table. Here and in the next three, a name will do."""
        return self._transport.call(
            "POST", _of_model(job_id, "predict"), json={"rows": _rows(rows)}
        )

    def recommend(
        self,
        job_id: str,
        rows: Any,
        k: int = 10,
        column: str | None = None,
        exclude_seen: bool = True,
        candidates: Iterable[Any] | None = None,
    ) -> answers.Recommendations:
        """For each row, the k best ids."""
        body = {"rows": _rows(rows), "k": k, "column": column, "exclude_seen": exclude_seen}
        body["candidates"] = None if candidates is None else _list(candidates)
        return self._transport.call("POST", _of_model(job_id, "recommend"), json=body)

    def evaluate(self, job_id: str, data: Any, idempotency_key: str | None = None) -> Job:
        """A job whose `test_metrics` score the model on a source, such as a data set's id."""
        return self._transport.create(
            _of_model(job_id, "evaluate"), {"data": data}, idempotency_key
        )

    def download(
        self, job_id: str, file: IO[bytes] | str | os.PathLike[str], histories: bool = False
    ) -> None:
        """Save the model for `rowwise.load_model`. With `histories`, it holds what users had."""
        if isinstance(file, str | os.PathLike):
            with files.appearing_whole(Path(file)) as opened:
                return self.download(job_id, opened, histories)
        if kind_of(job_id) == "model":
            job_id = self.model(job_id)["job_id"]
        query = {"histories": True} if histories else {}
        with self._transport.response(
            "GET", _path("jobs", job_id, "model"), params=query
        ) as answer:
            return file.writelines(answer.iter_bytes())

    def delete_job(self, job_id: str) -> None:
        """With its checkpoints."""
        self._transport.delete(_path("jobs", job_id))

    def delete_dataset(self, dataset_id: str) -> None:
        """Refused while a job names it."""
        self._transport.delete(_path("datasets", dataset_id))

    def submit_sweep(self, request: Json, idempotency_key: str | None = None) -> Sweep:
        """`request` has the `spec`, `space` and `trials`, and any `parallel`, `seed` or `prune`."""
        return self._transport.create("/v1/sweeps", request, idempotency_key)

    def sweep(self, sweep_id: str) -> Sweep:
        """One sweep, with its trials."""
        return self._transport.call("GET", _path("sweeps", sweep_id))

    def wait_for_sweep(
        self, sweep_id: str, timeout: float | None = None, show: bool = True
    ) -> Sweep:
        """As `wait`, with a line for each trial."""
        states = _within(self._poll(_path("sweeps", sweep_id), 5 * _POLL_SECONDS), timeout)
        return progress.follow_sweep(states) if show else _last(states)

    def cancel_sweep(self, sweep_id: str) -> Sweep:
        """Stop its trials, and begin no more."""
        return self._transport.call("POST", _path("sweeps", sweep_id, "cancel"))

    def delete_sweep(self, sweep_id: str) -> None:
        """Its jobs stay."""
        self._transport.delete(_path("sweeps", sweep_id))

    def model(self, name: str) -> ModelWithHistory:
        """The job that a name points at, and its history."""
        return self._transport.call("GET", _path("models", name))

    def point_model(self, name: str, job_id: str) -> ModelWithHistory:
        """Point a name, new or not, at a job."""
        return self._transport.call("PUT", _path("models", name), json={"job_id": job_id})

    def roll_back(self, name: str) -> ModelWithHistory:
        """Point it where it pointed before. This alone is never sent again."""
        return self._transport.once("POST", _path("models", name, "rollback"))

    def delete_model(self, name: str) -> None:
        """Its jobs stay."""
        self._transport.delete(_path("models", name))

    def _upload(self, file: Any, name: str) -> Dataset:
        def send(is_repeat: bool) -> Dataset:
            found = self._find(file, name) if is_repeat else None
            return found or self._transport.once(
                "POST", "/v1/datasets", files={"file": (name, file)}
            )

        return self._transport.retrying(send) if file.seekable() else send(False)

    def _find(self, file: Any, name: str) -> Dataset | None:
        file.seek(0)
        found = self._transport.pages(
            "/v1/datasets", sha256=hashlib.file_digest(file, "sha256").hexdigest()
        )
        return next((dataset for dataset in found if dataset["name"] == name), None)

    def _poll(self, path: str, seconds: float) -> Iterator[Any]:
        state = self._transport.call("GET", path)
        while state["status"] in ("queued", "running"):
            yield state
            time.sleep(seconds)
            state = self._transport.retrying(
                lambda _: self._transport.once("GET", path), _OUTAGE_SECONDS
            )
        yield state


def kind_of(text: str) -> str:
    """`job`, `sweep` or `data` for such an id. Any other text is a `model`'s name."""
    prefix = re.match("(job|sweep|data)_", text)
    return prefix[1] if prefix else "model"


def _path(kind: str, *parts: str) -> str:
    """An id stays one part of the path, whatever it holds."""
    if not all(isinstance(part, str) and part for part in parts):
        raise ValueError(f"Give an id, as in job['id'], and not {parts[0]!r:.80}.")
    return "/".join(["/v1", kind, *(quote(part, safe="").replace(".", "%2E") for part in parts)])


def _of_model(job_or_name: str, action: str) -> str:
    return _path("models" if kind_of(str(job_or_name)) == "model" else "jobs", job_or_name, action)


def _as_table(rows: Any) -> Any:
    """An Arrow table of whatever can be one, as a Polars DataFrame can. Other rows stay."""
    if hasattr(rows, "iloc") or not hasattr(rows, "__arrow_c_stream__"):
        return rows
    import pyarrow

    return pyarrow.table(rows)


def _as_parquet(frame: Any) -> io.BytesIO:
    import pyarrow.parquet

    file = io.BytesIO()
    if hasattr(frame, "to_parquet"):
        frame.to_parquet(file)
    else:
        pyarrow.parquet.write_table(_as_table(frame), file)
    return file


def _list(values: Iterable[Any]) -> list[Any]:
    from rowwise.encoding.frames import as_json

    if isinstance(values, str):
        raise ValueError(f"Give a list, as in [{values!r}].")
    return list(map(as_json, values.to_pylist() if hasattr(values, "to_pylist") else values))


def _rows(rows: Any) -> list[Json]:
    from rowwise.encoding.frames import as_json, listed

    return [
        {str(column): as_json(value) for column, value in row.items()}
        for row in listed(_as_table(rows))
    ]


def _within(states: Iterator[Any], timeout: float | None) -> Iterator[Any]:
    deadline = time.monotonic() + (timeout or 0)
    for state in states:
        yield state
        if timeout is not None and not state["ended_at"] and time.monotonic() > deadline:
            raise TimeoutError(f"{state['id']} is still {state['status']}, and goes on.")


def _last(states: Iterator[Any]) -> Any:
    return deque(states, maxlen=1)[0]
