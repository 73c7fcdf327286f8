"""The HTTP API, as tests call it."""

import time

from rowwise import load_model
from rowwise_app.client import Client
from tests.ratings import ratings_csv, spec_for

ENDED = ("succeeded", "failed", "cancelled")


def until(condition, seconds=180, pause=0.05):
    """Poll until the condition gives something true, and return that."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "It never came true."
        time.sleep(pause)
    return result


class Api:
    def __init__(self, http):
        self.http = http
        self._ratings = None

    @property
    def client(self):
        client = Client("http://localhost")
        client._transport.http = self.http
        return client

    def call(self, method, path, status, **options):
        response = self.http.request(method, path, **options)
        assert response.status_code == status, response.text
        return response.json() if response.content else None

    def upload(self, content, name="ratings.csv"):
        return self.call("POST", "/v1/datasets", 201, files={"file": (name, content)})["id"]

    def spec(self, *patches):
        self._ratings = self._ratings or self.upload(ratings_csv())
        return spec_for(self._ratings, *patches)

    def validate(self, *patches):
        return self.call("POST", "/v1/jobs/validate", 200, json=self.spec(*patches))

    def faults(self, path, body):
        return {
            e["pointer"]: e["detail"] for e in self.call("POST", path, 422, json=body)["errors"]
        }

    def submit(self, *patches):
        return self.call("POST", "/v1/jobs", 202, json=self.spec(*patches))

    def restore(self, job, **body):
        return self.call("POST", f"/v1/jobs/{job['id']}/restore", 202, json=body)

    def cancel(self, job):
        return self.call("POST", f"/v1/jobs/{job['id']}/cancel", 200)

    def predict(self, job, rows):
        path = f"/v1/jobs/{job['id']}/predict"
        return self.call("POST", path, 200, json={"rows": rows})["predictions"]

    def post(self, spec):
        return self.call("POST", "/v1/jobs", 202, json=spec)

    def recommend(self, job, rows, **options):
        path = f"/v1/jobs/{job['id']}/recommend"
        return self.call("POST", path, 200, json={"rows": rows, **options})["recommendations"]

    def evaluate(self, job, data):
        return self.call("POST", f"/v1/jobs/{job['id']}/evaluate", 202, json={"data": data})

    def download(self, job, path, **params):
        path.write_bytes(self.http.get(f"/v1/jobs/{job['id']}/model", params=params).content)
        return load_model(path)

    def get(self, job):
        return self.call("GET", f"/v1/jobs/{job['id']}", 200)

    def list(self, job, what):
        return self.call("GET", f"/v1/jobs/{job['id']}/{what}", 200, params={"limit": 10_000})[
            "items"
        ]

    def wait(self, job, condition=None):
        """Wait for the job to end, or else to meet the condition, which may hold only briefly."""
        if condition:
            return until(lambda: condition(now := self.get(job)) and now)
        return until(lambda: (now := self.get(job))["status"] in ENDED and now, pause=0.25)

    def outcome(self, job):
        """All in which a restored job must equal an unbroken one."""
        job, checkpoints = self.get(job), self.list(job, "checkpoints")
        fields = ("status", "error", "iterations", "optimizers", "metrics", "best_metrics")
        return {
            **{field: job[field] for field in fields},
            "last": checkpoints[-1]["digest"],
            "best": [(c["iterations"], c["digest"]) for c in checkpoints if c["best"]],
        }
