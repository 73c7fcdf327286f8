"""The main job from end to end, in an environment that has JAX and no TensorFlow."""

import json
from importlib.util import find_spec

import numpy as np
import pytest

from examples import movielens
from tests.acceptance.processes import descendants, environment, serving
from tests.api import until


def test_the_example_is_queued_killed_restored_to_the_same_digest_and_served(tmp_path):
    assert find_spec("tensorflow") is None and find_spec("numba") is None
    spec = json.loads(movielens.write(tmp_path).read_text())
    spec["training"] |= {"checkpoint_every_steps": 23, "keep_checkpoints": 99}
    env = environment(tmp_path)
    del env["KERAS_BACKEND"]  # A user need set nothing.
    with serving(tmp_path, env, workers=1) as (server, api):
        for split in ("train", "validation"):
            spec["data"][split] = api.upload((tmp_path / spec["data"][split]).read_bytes())
        unbroken = api.wait(api.post(spec))
        job = api.post(spec)
        until(lambda: api.list(job, "checkpoints"))
        descendants(server, "trainer")[0].kill()
        job = api.wait(job)
        assert (job["attempt"], job["runtime"], job["device"]) == (2, "jax", "1 × CPU")
        assert any(event["kind"] == "resumed" for event in api.list(job, "events"))
        assert api.outcome(job) == api.outcome(unbroken) and job["metrics"]["rmse"] <= 0.88

        # Only a new process can divide the CPU, which the tests' own has done beforehand.
        middle, sharded = (
            api.list(job, "checkpoints")[-3],
            {"distribution": {"strategy": "sharded"}},
        )
        moved = api.wait(api.restore(job, checkpoint_id=middle["id"], overrides=sharded))
        assert moved["device"] == "2 × CPU, sharded"
        assert abs(moved["metrics"]["rmse"] - job["metrics"]["rmse"]) < 1e-5

        held_out = np.loadtxt(tmp_path / "ratings-validation.csv", delimiter=",", skiprows=1)
        rows = [{"userId": int(user), "movieId": int(movie)} for user, movie, _ in held_out]
        rmse = np.sqrt(np.mean((api.predict(job, rows) - held_out[:, 2]) ** 2))
        assert abs(rmse - job["best_metrics"]["rmse"]) < 1e-5
        assert len(api.recommend(job, [{"userId": 1}])[0]) == 10
        assert [x["runtime"] for x in api.call("GET", "/v1/workers", 200)["items"]] == ["jax"]


def test_the_retrieval_example_has_one_devices_metrics_when_it_is_sharded(api, train, tmp_path):
    spec = json.loads(movielens.write(tmp_path).with_name("movie-recommendations.json").read_text())
    for split in ("train", "validation"):
        spec["data"][split] = api.upload((tmp_path / spec["data"][split]).read_bytes())
    spec["training"]["epochs"] = 1
    alone, sharded = (
        train(api.post(spec | {"distribution": {"strategy": x}})) for x in ("single", "sharded")
    )
    assert sharded["metrics"] == pytest.approx(alone["metrics"], abs=1e-3)
