"""A predictor in the test's own process, which spares each test a runtime's start-up."""

import json
from threading import Lock

from rowwise_tasks.serving import predictor
from rowwise_tasks.serving.predictor_client import PredictorClient


class PredictorHere(PredictorClient):
    """Runs the real predictor's code on the same JSON, with no pipe between the two."""

    def __init__(self, service):
        super().__init__(service)
        self._models, self._one_at_a_time = predictor.ModelCache(service.config), Lock()

    def _ask(self, request):
        with self._one_at_a_time:
            answer = predictor.answer(self._models, json.loads(json.dumps(request)))
        answer = json.loads(json.dumps(answer))
        if "recommendations" in answer:
            answer["recommendations"] = [answer["recommendations"]]
        return answer
