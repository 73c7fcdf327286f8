"""HTTP: errors as `ApiError`, pages, and retries."""

import json
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar
from uuid import uuid4

import httpx
import tenacity

from rowwise_app.client.answers import FieldError

T = TypeVar("T")
_PASSING = (502, 503, 504)


class ApiError(Exception):
    """The service refused a request, or could not be reached. The message says why.

    Attributes:
        status: The HTTP status, or None if there was no answer.
        faults: For a 422, each fault's JSON `pointer` and `detail`.
    """

    def __init__(
        self, message: str, status: int | None = None, faults: Sequence[FieldError] = ()
    ) -> None:
        super().__init__(message)
        self.status, self.faults = status, list(faults)


class Transport:
    def __init__(self, url: str, token: str | None, retry_seconds: float) -> None:
        self._url, self.retry_seconds = url, retry_seconds
        token = (token or "").strip()
        if "\n" in token or "\r" in token:  # The library's own error would print it.
            raise ApiError("The token has a line break within it.")
        self.http = httpx.Client(
            base_url=url,
            headers={b"Authorization": f"Bearer {token}".encode()} if token else {},
            timeout=httpx.Timeout(600, connect=10),
            # A proxy from the environment cannot reach our own loopback.
            trust_env=httpx.URL(url).host not in ("127.0.0.1", "localhost", "::1"),
        )

    def call(self, method: str, path: str, **options: Any) -> Any:
        """For a request that may safely be sent twice."""
        return self.retrying(lambda _: self.once(method, path, **options))

    def create(self, path: str, body: Any, key: str | None) -> Any:
        """The key makes the service answer a repeat with what the first request made."""
        return self.call("POST", path, json=body, headers={"Idempotency-Key": key or uuid4().hex})

    def delete(self, path: str) -> None:
        def send(is_repeat: bool) -> None:
            try:
                self.once("DELETE", path)
            except ApiError as error:
                if not (is_repeat and error.status == 404):  # Only its answer was lost.
                    raise

        self.retrying(send)

    def pages(self, path: str, **query: Any) -> Iterator[Any]:
        while True:
            given = {name: value for name, value in query.items() if value is not None}
            page = self.call("GET", path, params=given)
            yield from page["items"]
            if page["next"] is None:
                return
            query["after"] = page["next"]

    def retrying(self, send: Callable[[bool], T], at_least_seconds: float = 0) -> T:
        """`send` is told whether it is a repeat."""
        retrier = tenacity.Retrying(
            retry=tenacity.retry_if_exception(
                lambda error: isinstance(error, ApiError) and error.status in (None, *_PASSING)
            ),
            wait=tenacity.wait_exponential(0.2, max=5),
            stop=tenacity.stop_before_delay(max(self.retry_seconds, at_least_seconds))
            # A slow request may have used all that time up by itself.
            & tenacity.stop_after_attempt(2 if self.retry_seconds else 1),
            reraise=True,
        )
        return retrier(lambda: send(retrier.statistics["attempt_number"] > 1))

    def once(self, method: str, path: str, **options: Any) -> Any:
        with self.response(method, path, **options) as response:
            if not response.read():
                return None
            if response.headers.get("content-type") != "application/json":
                raise self._stranger(response)
            return response.json()

    @contextmanager
    def response(self, method: str, path: str, **options: Any) -> Iterator[httpx.Response]:
        if "json" in options:
            options["content"] = _encoded(options.pop("json"))
            options["headers"] = options.get("headers", {}) | {"Content-Type": "application/json"}
        try:
            with self.http.stream(method, path, **options) as response:
                if response.is_success:
                    yield response
                    return
                response.read()
        except httpx.TransportError as error:
            raise ApiError(f"Cannot reach the service at {self._url}: {error}") from error
        if response.headers.get("content-type") != "application/problem+json":
            raise self._stranger(response)
        problem = response.json()
        faults = problem.get("errors", [])
        message = "\n".join(f"{e['pointer'] or '/'}: {e['detail']}" for e in faults)
        if response.status_code == 401:
            message = (
                "The token is missing or wrong. Set ROWWISE_API_TOKEN to the service's or, if you "
                "give a Client its url, pass token too."
            )
        raise ApiError(message or problem["detail"], response.status_code, faults)

    def _stranger(self, response: httpx.Response) -> ApiError:
        status = response.status_code
        return ApiError(f"{response.url} answered {status}. Is it Rowwise?", status)


def _encoded(body: Any) -> str:
    return json.dumps(
        body, default=_plain, allow_nan=False, ensure_ascii=False, separators=(",", ":")
    )


def _plain(value: Any) -> Any:
    """A NumPy number or array, such as `ids.max() + 1`, as JSON takes it."""
    if hasattr(value, "tolist"):
        return value.tolist()
    is_data = isinstance(value, os.PathLike) or hasattr(value, "to_parquet")
    advice = " Give client.upload(...)['id'] in its place." * is_data
    raise TypeError(f"A request is JSON, and cannot hold a {type(value).__name__}.{advice}")
