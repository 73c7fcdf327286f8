"""The `Client` class, with one method for each thing that the service does."""

import hashlib
import os
import time
from collections import deque
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any, Self

from rowwise_app.client import answers, files, progress
from rowwise_app.client.answers import Dataset, Job, Json, Sweep
from rowwise_app.client.model_names import ModelNameCalls
from rowwise_app.client.paths import kind_of, path_of, path_of_model
from rowwise_app.client.team import TeamCalls
from rowwise_app.client.transport import Transport
from rowwise_app.client.values import as_list, as_parquet, as_rows

_POLL_SECONDS = 0.1
_OUTAGE_SECONDS = 120
"""How long a wait tolerates an unreachable service: long enough for a restart."""


class Client(ModelNameCalls, TeamCalls):
    """A client of a Rowwise service.

    Methods return the API's answers as typed dicts, and raise `ApiError` if the service refuses a
    request or cannot be reached. A request that gets no answer is retried, in a way that cannot act
    twice. Use the client in a `with` block to close its connections at the end.

    The examples of the methods continue from the one below, and use its variables.

    Args:
        url: The service's address. By default `ROWWISE_URL`, or else the address of `rowwise
            serve`, `http://127.0.0.1:8000`.
        token: An API key, or the service's token. By default `ROWWISE_API_TOKEN`, but only if `url`
            is left out too, so that the token never goes to a host that it was not meant for.
        retry_seconds: How long to retry a request that gets no answer, or a 502, 503 or 504. With
            0, a request is sent once.

    Example:
        >>> import pandas as pd
        >>> from rowwise_app.client import Client
        >>> client = Client()
        >>> ratings = pd.DataFrame(
        ...     {"user": f"u{n % 7}", "item": f"i{n % 31}", "stars": 1 + n % 5} for n in range(100)
        ... )
        >>> dataset = client.upload(ratings, name="ratings")
        >>> spec = {
        ...     "name": "stars",
        ...     "data": {"train": dataset["id"], "label": "stars", "task": "regression"},
        ...     "embedding": {"columns": ["user", "item"]},
        ...     "model": {"type": "factorization"},
        ...     "training": {"epochs": 1},
        ... }
        >>> job = client.wait(client.submit(spec)["id"], show=False)
        >>> job["status"]
        'succeeded'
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
        """Upload a file or a table, and return the new data set.

        Args:
            path: A file's path, a pandas DataFrame, or an Arrow table or anything that converts to
                one, such as a Polars DataFrame. A table is stored as Parquet.
            name: The data set's name. By default the file's name, or `frame.parquet`.

        Raises:
            ValueError: If a table's column mixes types.

        Example:
            >>> ratings.to_csv("ratings.csv", index=False)
            >>> client.upload("ratings.csv")["name"]
            'ratings.csv'
            >>> client.upload(ratings.head(), name="sample")["name"]
            'sample.parquet'
        """
        if hasattr(path, "to_parquet") or hasattr(path, "__arrow_c_stream__"):
            try:
                file = as_parquet(path)
            except (TypeError, ValueError) as error:
                raise ValueError(
                    f"Give each column one type, as with astype(str): {error}"
                ) from None
            return self._upload(file, f"{(name or 'frame').removesuffix('.parquet')}.parquet")
        with Path(path).expanduser().open("rb") as stored:
            return self._upload(stored, name or Path(path).name)

    def find_upload(self, path: str | os.PathLike[str], name: str | None = None) -> Dataset | None:
        """Return the data set with the same content and name as a local file, or None.

        Args:
            path: The local file.
            name: The name that it was uploaded under. By default the file's name.

        Example:
            >>> ratings.tail().to_csv("today.csv", index=False)
            >>> today = client.find_upload("today.csv") or client.upload("today.csv")
            >>> client.find_upload("today.csv") == today
            True
        """
        with Path(path).expanduser().open("rb") as file:
            return self._find(file, name or Path(path).name) if file.seekable() else None

    def datasets(self) -> Iterator[Dataset]:
        """Iterate over all uploaded data sets, newest first.

        Example:
            >>> "ratings.parquet" in [each["name"] for each in client.datasets()]
            True
        """
        return self._transport.pages("/v1/datasets")

    def set_format(self, dataset_id: str, file_format: Json) -> Dataset:
        """Store how to read a data set, for its preview and for `suggest`, and return it.

        A job still reads its files as its spec says. A suggested spec includes this format.

        Args:
            dataset_id: The id of an uploaded data set.
            file_format: The fields of a spec's `data.format`. An empty dict removes them all.

        Example:
            >>> client.set_format(dataset["id"], {"missing": ["?"]})["format"]
            {'missing': ['?']}
        """
        path = path_of("datasets", dataset_id, "format")
        return self._transport.call("PUT", path, json=file_format)

    def suggest(self, dataset_id: str, **goal: Any) -> answers.Suggestion:
        """Suggest a spec for a data set, as `rowwise init` does.

        Args:
            dataset_id: The id of an uploaded data set.
            **goal: What the model is for: the `label` column to predict, with any `positive_label`
                values, or the `user` and `item` columns for retrieval. `time` names a column to
                split the rows by. `format` says how to read the file, as a spec's `data.format`
                does.

        Returns:
            The `spec`, with `comments` on its fields, the columns `left_out`, and `warnings`.

        Example:
            >>> client.suggest(dataset["id"], label="stars")["spec"]["data"]["task"]
            'regression'
        """
        return self._transport.call("POST", path_of("datasets", dataset_id, "suggest"), json=goal)

    def validate(self, spec: Json) -> answers.Validation:
        """Check a spec as `submit` would, but queue nothing.

        Args:
            spec: A job spec.

        Returns:
            The model's `variables` with their optimizers, the memory that the job needs,
            `warnings`, and the `spec` with its defaults filled in.

        Raises:
            ApiError: If the spec is invalid. Its `faults` name the fields.

        Example:
            >>> plan = client.validate(spec)
            >>> "tables/user/embeddings" in [each["path"] for each in plan["variables"]]
            True
        """
        return self._transport.call("POST", "/v1/jobs/validate", json=spec)

    def submit(self, spec: Json, idempotency_key: str | None = None) -> Job:
        """Queue a training job, and return it without waiting.

        Args:
            spec: A job spec. Its sources are ids of data sets, or paths and URLs under the
                service's data roots.
            idempotency_key: A key of your own, such as the date. The same key and spec return the
                first job again, even in another run of your program.

        Example:
            >>> nightly = client.submit(spec, idempotency_key="2025-01-31")
            >>> client.submit(spec, idempotency_key="2025-01-31")["id"] == nightly["id"]
            True
        """
        return self._transport.create("/v1/jobs", spec, idempotency_key)

    def job(self, job_id: str) -> Job:
        """Return a job's current status, progress and metrics.

        Args:
            job_id: The job's id.

        Example:
            >>> client.job(job["id"])["best_metrics"]["rmse"] > 0
            True
        """
        return self._transport.call("GET", path_of("jobs", job_id))

    def jobs(self, **filters: Any) -> Iterator[Job]:
        """Iterate over the jobs, newest first.

        Args:
            **filters: Any of `status`, `kind`, `tag`, `parent_id`, `sweep_id`, `dataset_id` and
                `created_by`, which must match exactly, and `search`, whose words must occur in the
                name, id or tags. A search lists the best matches first.

        Example:
            >>> next(client.jobs(status="succeeded", kind="new", search="star"))["name"]
            'stars'
        """
        return self._transport.pages("/v1/jobs", **filters)

    def watch(self, job_id: str) -> Iterator[Job]:
        """Poll a job, and yield its state each time until it has ended.

        Args:
            job_id: The job's id.

        Example:
            >>> for state in client.watch(job["id"]):
            ...     print(state["status"], state["iterations"] == state["total_iterations"])
            succeeded True
        """
        return self._poll(path_of("jobs", job_id), _POLL_SECONDS)

    def wait(self, job_id: str, timeout: float | None = None, show: bool = True) -> Job:
        """Wait until a job ends, and return it.

        A job that fails or is cancelled is returned too, so check its `status`.

        Args:
            job_id: The job's id.
            timeout: The most seconds to wait. By default there is no limit.
            show: Whether to draw a progress bar on standard error.

        Raises:
            TimeoutError: If the time runs out. The job keeps running.

        Example:
            >>> client.wait(job["id"], timeout=600, show=False)["status"]
            'succeeded'
        """
        states = _with_timeout(self.watch(job_id), timeout)
        return progress.follow(self, states) if show else _last(states)

    def events(self, job_id: str, after: int | None = None) -> list[answers.Event]:
        """Return a job's changes of status, checkpoints and warnings, oldest first.

        Args:
            job_id: The job's id.
            after: An event's `id`, to get only the later ones.

        Example:
            >>> events = client.events(job["id"])
            >>> events[0]["kind"], events[-1]["kind"]
            ('queued', 'succeeded')
            >>> client.events(job["id"], after=events[-1]["id"])
            []
        """
        return list(self._transport.pages(path_of("jobs", job_id, "events"), after=after))

    def metrics(self, job_id: str, after: int | None = None) -> list[answers.Metric]:
        """Return the points of a job's training and validation curves, oldest first.

        Args:
            job_id: The job's id.
            after: A point's `id`, to get only the later ones.

        Example:
            >>> points = client.metrics(job["id"])
            >>> [(x["iterations"], x["value"]) for x in points if x["name"] == "rmse"]
            [(1, ...)]
        """
        return list(self._transport.pages(path_of("jobs", job_id, "metrics"), after=after))

    def logs(self, job_id: str, after: int | None = None) -> list[answers.LogLine]:
        """Return the last 2,000 lines that a job's trainers printed, oldest first.

        Args:
            job_id: The job's id.
            after: A line's `id`, to get only the later ones.

        Example:
            >>> lines = [line["text"] for line in client.logs(job["id"])]
        """
        return list(self._transport.pages(path_of("jobs", job_id, "logs"), after=after))

    def checkpoints(self, job_id: str) -> list[answers.Checkpoint]:
        """Return the checkpoints that a job keeps, oldest first.

        Args:
            job_id: The job's id.

        Example:
            >>> [(each["iterations"], each["best"]) for each in client.checkpoints(job["id"])]
            [(1, True)]
        """
        return list(self._transport.pages(path_of("jobs", job_id, "checkpoints")))

    def layout(self, job_id: str) -> Json:
        """Return a job's `optimizers` with the variables that each owns, and its `tables`.

        Args:
            job_id: The job's id.

        Example:
            >>> sorted(table["name"] for table in client.layout(job["id"])["tables"])
            ['item', 'user']
        """
        return self._transport.call("GET", path_of("jobs", job_id, "layout"))

    def report(self, job_id: str) -> Json:
        """Return the reliability curves and the detailed metrics of a job's best checkpoint.

        Args:
            job_id: The job's id.

        Returns:
            A report for `validation` and for `test`, or None where there are no such rows. Each has
            `reliability` by binary label, `segments` by the columns of `data.segments` and, if the
            spec has `trees`, `parts` with their weight and the metrics of each part alone.

        Example:
            >>> client.report(job["id"])["validation"]
            {'reliability': {}, 'segments': {}, 'parts': None}
        """
        return self._transport.call("GET", path_of("jobs", job_id, "report"))

    def tag(self, job_id: str, tags: Iterable[str]) -> Job:
        """Replace a job's tags, and return the job.

        Args:
            job_id: The job's id.
            tags: The new tags. An empty list removes them all.

        Example:
            >>> client.tag(job["id"], ["baseline", "team=ads"])["tags"]
            ['baseline', 'team=ads']
        """
        return self._transport.call(
            "PUT", path_of("jobs", job_id, "tags"), json={"tags": as_list(tags)}
        )

    def cancel(self, job_id: str) -> Job:
        """Ask a job to stop, and return it.

        A queued job is cancelled at once. A running job saves a checkpoint first, so use `wait` to
        know when it has stopped.

        Args:
            job_id: The job's id.

        Example:
            >>> unwanted = client.submit(spec)
            >>> client.cancel(unwanted["id"])["cancel_requested"]
            True
        """
        return self._transport.call("POST", path_of("jobs", job_id, "cancel"))

    def restore(
        self,
        job_id: str,
        checkpoint_id: str | None = None,
        overrides: Json | None = None,
        idempotency_key: str | None = None,
    ) -> Job:
        """Queue a new job that continues training from one of a job's checkpoints.

        Args:
            job_id: The id of the job to continue.
            checkpoint_id: The `id` of one of its `checkpoints`. By default the latest.
            overrides: A JSON merge patch on its spec. `epochs` is a total, which includes those
                that are already trained.
            idempotency_key: A key that makes a repeated call return the same job, as in `submit`.

        Example:
            >>> longer = client.restore(job["id"], overrides={"training": {"epochs": 3}})
            >>> longer["kind"], longer["parent_id"] == job["id"]
            ('restore', True)
        """
        body = {"checkpoint_id": checkpoint_id, "overrides": overrides}
        return self._transport.create(path_of("jobs", job_id, "restore"), body, idempotency_key)

    def predict(self, job_id: str, rows: Any) -> answers.Predictions:
        """Score rows with a job's best checkpoint.

        Args:
            job_id: A job's id, or a model's name.
            rows: Up to 100,000 rows, as dicts, a DataFrame or an Arrow table. They have the
                training data's input columns, with raw values.

        Returns:
            The `predictions` in the order of the rows, the `job_id` that made them, and
            `unknown_ids`, which counts by column the ids that the model does not know.

        Example:
            >>> answer = client.predict(job["id"], [{"user": "u1", "item": "new"}])
            >>> len(answer["predictions"]), answer["unknown_ids"]
            (1, {'item': 1})
        """
        return self._transport.call(
            "POST", path_of_model(job_id, "predict"), json={"rows": as_rows(rows)}
        )

    def recommend(
        self,
        job_id: str,
        rows: Any,
        k: int = 10,
        column: str | None = None,
        exclude_seen: bool = True,
        candidates: Iterable[Any] | None = None,
        rank_by: str | dict[str, float] | None = None,
        exclude: Iterable[Any] | None = None,
        approximate: bool = False,
        rerank: str | Json | None = None,
    ) -> answers.Recommendations:
        """List the `k` items with the highest scores for each row.

        Args:
            job_id: A job's id, or a model's name.
            rows: Dicts, a DataFrame or an Arrow table, with the model's input columns apart from
                the one to recommend.
            k: The length of each list.
            column: The id column to recommend from. By default the one that the rows lack.
            exclude_seen: Whether to leave out the items that the user had in the training rows.
            candidates: The ids to choose from, or a list of them for each row. By default all that
                the model knows.
            rank_by: For a model with several labels, the label to rank by, or weights for a sum of
                their predictions. By default the label with the highest weight.
            exclude: Ids never to list.
            approximate: Whether to search an index, which is much faster for a large catalog. The
                answer's `index_recall` says how much of the exact lists it finds.
            rerank: The name of a second model, which orders this one's best 200 items. For another
                number, give `{"model": name, "top": 500}`.

        Returns:
            An answer whose `recommendations` hold a list of `id` and `score` for each row, best
            first. Its `max_rows` is the most rows that a call with these options may have.

        Example:
            >>> answer = client.recommend(job["id"], [{"user": "u1"}], k=3)
            >>> answer["column"], len(answer["recommendations"][0])
            ('item', 3)
        """
        body = {"rows": as_rows(rows), "k": k, "column": column, "exclude_seen": exclude_seen}
        body["candidates"] = None if candidates is None else as_list(candidates)
        newer = {  # An older service would refuse these, so they are sent only if they are set.
            "rank_by": rank_by,
            "exclude": None if exclude is None else as_list(exclude),
            "approximate": approximate or None,
            "rerank": {"model": rerank} if isinstance(rerank, str) else rerank,
        }
        body |= {name: value for name, value in newer.items() if value is not None}
        return self._transport.call("POST", path_of_model(job_id, "recommend"), json=body)

    def similar(
        self, job_id: str, ids: Iterable[Any], k: int = 10, column: str | None = None
    ) -> answers.SimilarItems:
        """List the `k` items that are most like each of some items.

        Args:
            job_id: A job's id, or a model's name.
            ids: The items. One that the model does not know gets an empty list.
            k: The length of each list.
            column: The items' id column. By default the spec's `data.item`.

        Example:
            >>> answer = client.similar(job["id"], ["i1"], k=3, column="item")
            >>> len(answer["similar"][0])
            3
        """
        body = {"ids": as_list(ids), "k": k, "column": column}
        return self._transport.call("POST", path_of_model(job_id, "similar"), json=body)

    def evaluate(self, job_id: str, data: Any, idempotency_key: str | None = None) -> Job:
        """Queue a job that scores a model on other data, and reports it as `test_metrics`.

        Args:
            job_id: A job's id, or a model's name.
            data: The labelled rows, in the form of a spec's `data.test`, such as a data set's id.
            idempotency_key: A key that makes a repeated call return the same job, as in `submit`.

        Example:
            >>> recent = client.upload(ratings.tail(20))
            >>> evaluation = client.evaluate(job["id"], recent["id"])
            >>> client.wait(evaluation["id"], show=False)["test_metrics"]["rmse"] > 0
            True
        """
        return self._transport.create(
            path_of_model(job_id, "evaluate"), {"data": data}, idempotency_key
        )

    def download(
        self, job_id: str, file: IO[bytes] | str | os.PathLike[str], histories: bool = False
    ) -> None:
        """Save a job's best model as one file, which `rowwise.load_model` reads.

        A download that fails is not retried.

        Args:
            job_id: A job's id, or a model's name.
            file: An open binary file, or a path, which is written only once all has arrived.
            histories: Whether to include each user's training items, which the loaded model needs
                for `exclude_seen`.

        Example:
            >>> import rowwise
            >>> client.download(job["id"], "stars.rowwise")
            >>> len(rowwise.load_model("stars.rowwise").predict(ratings.head(3)))
            3
        """
        if isinstance(file, str | os.PathLike):
            with files.atomic_write(Path(file)) as opened:
                return self.download(job_id, opened, histories)
        if kind_of(job_id) == "model":
            job_id = self.model(job_id)["job_id"]
        query = {"histories": True} if histories else {}
        with self._transport.response(
            "GET", path_of("jobs", job_id, "model"), params=query
        ) as answer:
            return file.writelines(answer.iter_bytes())

    def delete_job(self, job_id: str) -> None:
        """Delete a job that has ended, with its checkpoints.

        The service refuses while a model's name or a running sweep needs the job.

        Args:
            job_id: The job's id.

        Example:
            >>> unwanted = client.cancel(client.submit(spec)["id"])
            >>> client.delete_job(client.wait(unwanted["id"], show=False)["id"])
        """
        self._transport.delete(path_of("jobs", job_id))

    def delete_dataset(self, dataset_id: str) -> None:
        """Delete an uploaded data set.

        The service refuses while any job or running sweep names it.

        Args:
            dataset_id: The data set's id.

        Example:
            >>> spare = client.upload(ratings.head())
            >>> client.delete_dataset(spare["id"])
            >>> spare in client.datasets()
            False
        """
        self._transport.delete(path_of("datasets", dataset_id))

    def submit_sweep(self, request: Json, idempotency_key: str | None = None) -> Sweep:
        """Start a hyperparameter sweep, and return it without waiting.

        Args:
            request: The base `spec`, the `space` that maps JSON pointers in it to ranges or
                choices, and the number of `trials`. It may also set how many run in `parallel`, the
                sampler's `seed`, and whether to `prune` poor trials.
            idempotency_key: A key that makes a repeated call return the same sweep, as in `submit`.

        Example:
            >>> space = {"/model/embedding_l2": {"low": 1e-4, "high": 0.1, "log": True}}
            >>> client.submit_sweep({"spec": spec, "space": space, "trials": 20})["status"]
            'running'
        """
        return self._transport.create("/v1/sweeps", request, idempotency_key)

    def sweep(self, sweep_id: str) -> Sweep:
        """Return a sweep with its trials, and the best of them so far.

        Args:
            sweep_id: The sweep's id.

        Example:
            >>> space = {"/training/epochs": {"low": 1, "high": 9}}
            >>> started = client.submit_sweep({"spec": spec, "space": space, "trials": 5})
            >>> client.sweep(started["id"])["total_trials"]
            5
        """
        return self._transport.call("GET", path_of("sweeps", sweep_id))

    def wait_for_sweep(
        self, sweep_id: str, timeout: float | None = None, show: bool = True
    ) -> Sweep:
        """Wait until a sweep ends, in any status, and return it.

        Args:
            sweep_id: The sweep's id.
            timeout: The most seconds to wait. By default there is no limit.
            show: Whether to print a progress bar, and a line for each trial, on standard error.

        Raises:
            TimeoutError: If the time runs out. The sweep keeps running.

        Example:
            >>> space = {"/training/epochs": {"low": 1, "high": 3}}
            >>> started = client.submit_sweep({"spec": spec, "space": space, "trials": 1})
            >>> ended = client.wait_for_sweep(started["id"], show=False)
            >>> ended["status"], list(ended["best_values"])
            ('succeeded', ['/training/epochs'])
        """
        states = _with_timeout(self._poll(path_of("sweeps", sweep_id), 5 * _POLL_SECONDS), timeout)
        return progress.follow_sweep(states) if show else _last(states)

    def cancel_sweep(self, sweep_id: str) -> Sweep:
        """Ask a sweep to stop its running trials and start no more, and return it.

        Args:
            sweep_id: The sweep's id.

        Example:
            >>> space = {"/training/epochs": {"low": 1, "high": 9}}
            >>> started = client.submit_sweep({"spec": spec, "space": space, "trials": 5})
            >>> client.cancel_sweep(started["id"])["cancel_requested"]
            True
        """
        return self._transport.call("POST", path_of("sweeps", sweep_id, "cancel"))

    def delete_sweep(self, sweep_id: str) -> None:
        """Delete a sweep that has ended. The jobs of its trials are kept.

        Args:
            sweep_id: The sweep's id.

        Example:
            >>> space = {"/training/epochs": {"low": 1, "high": 9}}
            >>> started = client.submit_sweep({"spec": spec, "space": space, "trials": 5})
            >>> stopping = client.cancel_sweep(started["id"])
            >>> client.delete_sweep(client.wait_for_sweep(stopping["id"], show=False)["id"])
        """
        self._transport.delete(path_of("sweeps", sweep_id))

    def _upload(self, file: Any, name: str) -> Dataset:
        """Upload an open file. A retry first checks whether the earlier try was stored."""

        def send(is_repeat: bool) -> Dataset:
            existing = self._find(file, name) if is_repeat else None
            return existing or self._transport.once(
                "POST", "/v1/datasets", files={"file": (name, file)}
            )

        return self._transport.retrying(send) if file.seekable() else send(False)

    def _find(self, file: Any, name: str) -> Dataset | None:
        file.seek(0)
        same_content = self._transport.pages(
            "/v1/datasets", sha256=hashlib.file_digest(file, "sha256").hexdigest()
        )
        return next((dataset for dataset in same_content if dataset["name"] == name), None)

    def _poll(self, path: str, seconds: float) -> Iterator[Any]:
        """Yield the job or sweep at `path` every `seconds`, until it has ended."""
        state = self._transport.call("GET", path)
        while state["status"] in ("queued", "running"):
            yield state
            time.sleep(seconds)
            state = self._transport.retrying(
                lambda _: self._transport.once("GET", path), _OUTAGE_SECONDS
            )
        yield state


def _with_timeout(states: Iterator[Any], timeout: float | None) -> Iterator[Any]:
    """Pass states through, and raise TimeoutError if one is unfinished at the deadline."""
    deadline = time.monotonic() + (timeout or 0)
    for state in states:
        yield state
        if timeout is not None and not state["ended_at"] and time.monotonic() > deadline:
            raise TimeoutError(
                f"{state['id']} is still {state['status']} after the timeout, and goes on."
            )


def _last(states: Iterator[Any]) -> Any:
    return deque(states, maxlen=1)[0]
