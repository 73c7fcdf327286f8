"""The client's HTTP layer: errors, pagination and retries."""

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
_TRANSIENT_STATUSES = (502, 503, 504)


class ApiError(Exception):
    """The error for a request that the service refused, or that could not reach it.

    Args:
        message: What went wrong, which `str(error)` returns.
        status: The HTTP status, or None if there was no answer. It is kept as an attribute.
        faults: For a 422, each fault's JSON `pointer` and `detail`. It is kept as an attribute.

    Example:
        >>> from rowwise_app.client import ApiError, Client
        >>> try:
        ...     Client().validate({"data": {"task": "regression"}, "training": {"epochs": 0}})
        ... except ApiError as error:
        ...     print(error.status, "/training/epochs" in [x["pointer"] for x in error.faults])
        422 True
    """

    def __init__(
        self, message: str, status: int | None = None, faults: Sequence[FieldError] = ()
    ) -> None:
        super().__init__(message)
        self.status, self.faults = status, list(faults)


class Transport:
    """Sends requests to one service, retries them where that is safe, and raises `ApiError`."""

    def __init__(self, url: str, token: str | None, retry_seconds: float) -> None:
        self._url, self.retry_seconds = url, retry_seconds
        token = (token or "").strip()
        if "\n" in token or "\r" in token:  # The library's own error would print it.
            raise ApiError("The token has a line break within it. Give it as one line.")
        self.http = httpx.Client(
            base_url=url,
            headers={b"Authorization": f"Bearer {token}".encode()} if token else {},
            timeout=httpx.Timeout(600, connect=10),
            # A proxy from the environment cannot reach our own loopback.
            trust_env=httpx.URL(url).host not in ("127.0.0.1", "localhost", "::1"),
        )

    def call(self, method: str, path: str, **options: Any) -> Any:
        """Send a request that is safe to repeat, with retries, and return its JSON."""
        return self.retrying(lambda _: self.once(method, path, **options))

    def create(self, path: str, body: Any, key: str | None) -> Any:
        """POST with an idempotency key, so that a retry returns what the first try made."""
        return self.call("POST", path, json=body, headers={"Idempotency-Key": key or uuid4().hex})

    def delete(self, path: str) -> None:
        """Send a DELETE, with retries."""

        def send(is_repeat: bool) -> None:
            try:
                self.once("DELETE", path)
            except ApiError as error:
                if not (is_repeat and error.status == 404):  # Only its answer was lost.
                    raise

        self.retrying(send)

    def pages(self, path: str, **query: Any) -> Iterator[Any]:
        """Yield the items of a paginated list, fetching each page when it is needed."""
        while True:
            given = {name: value for name, value in query.items() if value is not None}
            page = self.call("GET", path, params=given)
            yield from page["items"]
            if page["next"] is None:
                return
            query["after"] = page["next"]

    def retrying(self, send: Callable[[bool], T], at_least_seconds: float = 0) -> T:
        """Call `send` until it gets an answer other than a transient error, or time runs out.

        Args:
            send: Makes the request. Its argument says whether this is a retry.
            at_least_seconds: How long to keep trying, if that is longer than `retry_seconds`.
        """
        retrier = tenacity.Retrying(
            retry=tenacity.retry_if_exception(
                lambda error: (
                    isinstance(error, ApiError) and error.status in (None, *_TRANSIENT_STATUSES)
                )
            ),
            wait=tenacity.wait_exponential(0.2, max=5),
            stop=tenacity.stop_before_delay(max(self.retry_seconds, at_least_seconds))
            # A slow request may have used all that time up by itself.
            & tenacity.stop_after_attempt(2 if self.retry_seconds else 1),
            reraise=True,
        )
        return retrier(lambda: send(retrier.statistics["attempt_number"] > 1))

    def once(self, method: str, path: str, **options: Any) -> Any:
        """Send a request without retries, and return its JSON, or None for an empty body."""
        with self.response(method, path, **options) as response:
            if not response.read():
                return None
            if response.headers.get("content-type") != "application/json":
                raise self._unexpected(response)
            return response.json()

    @contextmanager
    def response(self, method: str, path: str, **options: Any) -> Iterator[httpx.Response]:
        """Send a request and yield its streamed response, or raise `ApiError` if it fails."""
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
            raise self._unexpected(response)
        problem = response.json()
        faults = problem.get("errors", [])
        message = "\n".join(f"{e['pointer'] or '/'}: {e['detail']}" for e in faults)
        if response.status_code == 401:
            message = (
                "The token is missing or wrong. Set ROWWISE_API_TOKEN to an API key that has not "
                "been revoked, or to the service's token. If you give a Client its url, pass token."
            )
        raise ApiError(message or problem["detail"], response.status_code, faults)

    def _unexpected(self, response: httpx.Response) -> ApiError:
        """Return the error for an answer that Rowwise would not give, such as a proxy's page."""
        status = response.status_code
        return ApiError(f"{response.url} answered {status}. Is it Rowwise?", status)


def _encoded(body: Any) -> str:
    return json.dumps(
        body, default=_json_default, allow_nan=False, ensure_ascii=False, separators=(",", ":")
    )


def _json_default(value: Any) -> Any:
    """Convert a NumPy number or array, such as `ids.max() + 1`, for `json.dumps`."""
    if hasattr(value, "tolist"):
        return value.tolist()
    is_data = isinstance(value, os.PathLike) or hasattr(value, "to_parquet")
    advice = " Give client.upload(...)['id'] in its place." * is_data
    raise TypeError(f"A request is JSON, and cannot hold a {type(value).__name__}.{advice}")
