"""The calls to the HTTP API that the command line and the demo make."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, Self

import httpx

Json = dict[str, Any]

_POLL_SECONDS = 0.1


class ApiError(Exception):
    """The service refused a request, or could not be reached. The message says why."""


class Client:
    def __init__(self, url: str, token: str | None = None) -> None:
        self.url, self.token = url, token
        self._http = httpx.Client(
            base_url=url,
            headers={"Authorization": f"Bearer {token}"} if token else {},
            timeout=httpx.Timeout(600, connect=10),
            # A proxy from the environment cannot reach our own loopback.
            trust_env=httpx.URL(url).host not in ("127.0.0.1", "localhost", "::1"),
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._http.close()

    def upload(self, path: Path) -> Json:
        with path.open("rb") as file:
            return self._call("POST", "/v1/datasets", files={"file": (path.name, file)})

    def delete_dataset(self, dataset_id: str) -> None:
        self._call("DELETE", f"/v1/datasets/{dataset_id}")

    def validate(self, spec: Json) -> Json:
        return self._call("POST", "/v1/jobs/validate", json=spec)

    def submit(self, spec: Json) -> Json:
        return self._call("POST", "/v1/jobs", json=spec)

    def job(self, job_id: str) -> Json:
        return self._call("GET", f"/v1/jobs/{job_id}")

    def watch(self, job_id: str) -> Iterator[Json]:
        """The job as it goes. The last one given has ended."""
        while (job := self.job(job_id))["status"] in ("queued", "running"):
            yield job
            time.sleep(_POLL_SECONDS)
        yield job

    def events(self, job_id: str, after: int | None = None) -> list[Json]:
        return self._all(f"/v1/jobs/{job_id}/events", after)

    def checkpoints(self, job_id: str) -> list[Json]:
        return self._all(f"/v1/jobs/{job_id}/checkpoints")

    def cancel(self, job_id: str) -> Json:
        return self._call("POST", f"/v1/jobs/{job_id}/cancel")

    def restore(
        self, job_id: str, checkpoint_id: str | None = None, overrides: Json | None = None
    ) -> Json:
        body = {"checkpoint_id": checkpoint_id, "overrides": overrides}
        return self._call("POST", f"/v1/jobs/{job_id}/restore", json=body)

    def predict(self, job_id: str, rows: list[Json]) -> Json:
        return self._call("POST", f"/v1/jobs/{job_id}/predict", json={"rows": rows})

    def download(self, job_id: str, file: IO[bytes]) -> None:
        with self._response("GET", f"/v1/jobs/{job_id}/model") as response:
            file.writelines(response.iter_bytes())

    def _all(self, path: str, after: int | str | None = None) -> list[Json]:
        items: list[Json] = []
        while True:
            page = self._call("GET", path, params={} if after is None else {"after": after})
            items += page["items"]
            if (after := page["next"]) is None:
                return items

    def _call(self, method: str, path: str, **options: Any) -> Any:
        with self._response(method, path, **options) as response:
            return response.json() if response.read() else None

    @contextmanager
    def _response(self, method: str, path: str, **options: Any) -> Iterator[httpx.Response]:
        try:
            with self._http.stream(method, path, **options) as response:
                if response.is_success:
                    yield response
                    return
                response.read()
        except httpx.TransportError as error:
            raise ApiError(f"Cannot reach the service at {self.url}: {error}") from error
        if response.headers.get("content-type") != "application/problem+json":
            raise ApiError(f"{response.url} answered {response.status_code}. Is it Rowwise?")
        problem = response.json()
        faults = [f"{e['pointer'] or '/'}: {e['detail']}" for e in problem.get("errors", [])]
        raise ApiError("\n".join(faults) or problem["detail"])
