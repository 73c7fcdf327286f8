"""A predictor in the test's own process, which spares each test a runtime's start-up."""

import json

from rowwise_tasks.serving.answering import Answerer
from rowwise_tasks.serving.predictor_client import PredictorClient


class Here:
    """A connection to the real predictor's code, with the same JSON but no pipe between the two."""

    def __init__(self, config, receive, ended):
        self.answerer = Answerer(config, lambda frame: receive(json.loads(json.dumps(frame))))

    def send(self, some):
        for frame in some:
            self.answerer.receive(json.loads(json.dumps(frame)))

    def is_frozen(self):
        return False

    def close(self):
        self.answerer.close()


def with_predictor_here(app, config):
    app.state.predictor = PredictorClient(config, app.state.predictor.sources, Here)
    return app
