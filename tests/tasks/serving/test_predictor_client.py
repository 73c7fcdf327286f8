"""The real predictor process, and the limits on waiting for it. Other tests run its code here."""

from concurrent.futures import ThreadPoolExecutor

import httpx
import psutil
import pytest

from rowwise_tasks.serving import channel
from rowwise_tasks.serving.predictor_client import PredictorClient
from tests.acceptance.processes import descendants, has_ended
from tests.api import until

ROWS = [{"user": "001", "item": "i1", "age": 40}]


@pytest.mark.long
def test_the_process_answers_as_its_code_does_and_is_replaced_after_a_kill_or_a_freeze(
    api, service, train, monkeypatch
):
    job, state = train(api.submit({"training": {"epochs": 1}})), api.http.app.state
    lists = api.recommend(job, [{"user": "001", "age": 40}], exclude_seen=False)
    predictions = api.predict(job, ROWS)
    state.predictor = PredictorClient(service.config, state.predictor.sources)
    assert api.predict(job, ROWS * 5000) == pytest.approx(predictions * 5000)
    (process,) = descendants(psutil.Process(), "serving.predictor")
    process.kill()
    until(lambda: not psutil.pid_exists(process.pid))
    (again,) = api.recommend(job, [{"user": "001", "age": 40}], exclude_seen=False)
    assert [each["id"] for each in again] == [each["id"] for each in lists[0]]

    (process,) = descendants(psutil.Process(), "serving.predictor")
    with monkeypatch.context() as patch:
        patch.setattr(channel, "FROZEN_SECONDS", 2)
        process.suspend()
        response = api.http.post(f"/v1/jobs/{job['id']}/predict", json={"rows": ROWS * 5000})
    assert (response.status_code, response.headers["Retry-After"]) == (503, "5")
    until(lambda: has_ended(process))
    assert api.predict(job, ROWS) == pytest.approx(predictions)


class Silent:
    """A predictor that is alive, but never gets to a request."""

    def __init__(self, *_):
        self.sent = []

    def send(self, some):
        self.sent += some

    def is_frozen(self):
        return False

    def close(self):
        pass


def test_waiting_requests_hold_no_thread_and_have_a_bound_and_a_deadline(
    api, service, train, monkeypatch
):
    job, state, silent = (
        train(api.submit({"training": {"max_steps": 1}})),
        api.http.app.state,
        Silent(),
    )
    now = [0]
    monkeypatch.setattr(channel, "monotonic", lambda: now[0])
    config = service.config.model_copy(update={"predict_queue_limit": 60})
    state.predictor = PredictorClient(config, state.predictor.sources, lambda *_: silent)

    def predict():
        return api.http.post(f"/v1/jobs/{job['id']}/predict", json={"rows": ROWS})

    with ThreadPoolExecutor(60) as clients:  # The API's shared pool has 40 threads.
        waiting = [clients.submit(predict) for _ in range(60)]
        until(lambda: len(silent.sent) == 60)
        assert api.http.get("/healthz").status_code == api.http.get("/").status_code == 200
        full = predict()
        now[0] = config.predict_timeout + 1
    for response, words in (full, "Too many"), *((x.result(), "120 seconds") for x in waiting):
        assert (response.status_code, response.headers["Retry-After"]) == (503, "5")
        assert words in response.json()["detail"]
    until(lambda: sum("cancel" in frame for frame in silent.sent) == 60)


def test_a_request_whose_client_has_left_is_given_up(api, service, train, site):
    job, state, silent = (
        train(api.submit({"training": {"max_steps": 1}})),
        api.http.app.state,
        Silent(),
    )
    state.predictor = PredictorClient(service.config, state.predictor.sources, lambda *_: silent)
    with (
        httpx.Client(trust_env=False, timeout=httpx.Timeout(60, read=2)) as http,
        pytest.raises(httpx.ReadTimeout),
    ):
        http.post(f"{site}/v1/jobs/{job['id']}/predict", json={"rows": ROWS})
    until(lambda: 'outcome="abandoned"' in api.http.get("/metrics").text, seconds=60)
    until(lambda: not silent.sent or "cancel" in silent.sent[-1], seconds=60)
