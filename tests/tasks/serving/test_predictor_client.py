"""The real predictor process. Other tests run its code in their own process."""

import psutil
import pytest

from rowwise_tasks.serving.predictor_client import PredictorClient
from tests.acceptance.processes import descendants, has_ended
from tests.api import until

ROWS = [{"user": "001", "item": "i1", "age": 40}]


@pytest.mark.long
def test_the_process_answers_as_its_code_does_and_is_replaced_after_a_kill(api, service, train):
    job = train(api.submit({"training": {"epochs": 1}}))
    lists = api.recommend(job, [{"user": "001", "age": 40}], exclude_seen=False)
    predictions = api.predict(job, ROWS)
    api.http.app.state.predictor = PredictorClient(service)
    assert api.predict(job, ROWS) == pytest.approx(predictions)
    (process,) = descendants(psutil.Process(), "serving.predictor")
    process.kill()
    until(lambda: has_ended(process) and process.num_threads() == 1)
    (again,) = api.recommend(job, [{"user": "001", "age": 40}], exclude_seen=False)
    assert [each["id"] for each in again] == [each["id"] for each in lists[0]]
