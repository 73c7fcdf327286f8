"""Counts and times the requests that use a model, for Prometheus."""

import time
from collections import Counter as Tally
from collections.abc import Callable, Coroutine
from typing import Any

from fastapi import HTTPException, Request, Response
from fastapi.exceptions import RequestValidationError
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram

from rowwise_app.api.bodies import LimitedRoute
from rowwise_app.api.disconnects import CLIENT_LEFT
from rowwise_tasks.errors import Refusal, Unavailable

_BUCKETS = 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30


class Usage:
    """The metrics of one API process. A model is labelled with the name or id in the request."""

    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        self._seconds = Histogram(
            "rowwise_request_seconds",
            "The time to answer.",
            ["model", "route"],
            registry=registry,
            buckets=_BUCKETS,
        )
        self._requests = Counter(
            "rowwise_requests",
            "Requests to a model.",
            ["model", "route", "outcome"],
            registry=registry,
        )
        self._ids = Counter("rowwise_ids", "Ids in answered rows.", ["model"], registry=registry)
        self._unknown = Counter(
            "rowwise_unknown_ids",
            "Those of them that are blank or unknown.",
            ["model"],
            registry=registry,
        )
        self._share = Gauge(
            "rowwise_unknown_id_share", "Their share so far.", ["model"], registry=registry
        )
        self._totals: dict[str, Tally[str]] = {}

    def count_ids(self, model: str, unknown: int, total: int) -> None:
        """Record the ids of an answered request."""
        (totals := self._totals.setdefault(model, Tally())).update(unknown=unknown, all=total)
        self._ids.labels(model).inc(total)
        self._unknown.labels(model).inc(unknown)
        self._share.labels(model).set(totals["unknown"] / max(1, totals["all"]))

    def count_request(self, model: str, route: str, outcome: str, seconds: float) -> None:
        """Record a request. A model that has never answered gets no label, as it may not exist."""
        model = model if model in self._totals else ""
        self._requests.labels(model, route, outcome).inc()
        self._seconds.labels(model, route).observe(seconds)


class CountedRoute(LimitedRoute):
    """A route to a model, whose requests are counted in the application's `Usage`."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle, route = super().get_route_handler(), self.path.rpartition("/")[2]

        async def counted(request: Request) -> Response:
            begun, outcome = time.perf_counter(), "failed"
            try:
                response = await handle(request)
                outcome = "abandoned" if response.status_code == CLIENT_LEFT else "ok"
                return response
            except (Refusal, RequestValidationError, HTTPException) as error:
                outcome = "unavailable" if isinstance(error, Unavailable) else "refused"
                raise
            finally:
                (model,), seconds = request.path_params.values(), time.perf_counter() - begun
                request.app.state.usage.count_request(model, route, outcome, seconds)

        return counted
