import json

import pytest

from examples import movielens
from tests.acceptance.cluster import cluster_on
from tests.api import until

pytestmark = pytest.mark.long


def test_the_retrieval_example_reaches_its_score(api, train, tmp_path):
    spec = json.loads(movielens.write(tmp_path).with_name("movie-recommendations.json").read_text())
    for split in ("train", "validation"):
        spec["data"][split] = api.upload((tmp_path / spec["data"][split]).read_bytes())
    job = train(api.post(spec))
    assert job["metrics"]["ndcg_at_10"] >= 0.34
    assert round(job["baseline_metrics"]["ndcg_at_10"], 3) == 0.175


def test_a_sweep_outlives_kills_of_the_api_and_of_its_worker(tmp_path):
    with cluster_on("sqlite", tmp_path, workers=1, lease_seconds=4) as cluster:
        api, space = cluster.api, {"/model/embedding_l2": {"low": 0.001, "high": 0.1}}
        request = {"spec": api.spec({"training": {"epochs": 60}}), "space": space, "trials": 2}
        path = f"/v1/sweeps/{api.call('POST', '/v1/sweeps', 202, json=request)['id']}"
        first = {"id": until(lambda: api.call("GET", path, 200)["trials"])[0]["job_id"]}
        api.wait(first, lambda job: job["status"] == "running")
        for process in (cluster.server, cluster.workers[0]):
            process.kill()
        cluster.replace(cluster.workers[0])
        until(
            lambda: (tmp_path / "cluster.log").read_text().count("is over.") == 2
        )  # With no API at all.
        cluster.start_server()
        sweep = until(lambda: (now := api.call("GET", path, 200))["ended_at"] and now)
        jobs = api.call("GET", "/v1/jobs", 200)["items"]
    assert [(job["status"], job["attempt"]) for job in jobs] == [("succeeded", 1), ("succeeded", 2)]
    assert sweep["best_job_id"] == min(jobs, key=lambda job: job["best_metrics"]["rmse"])["id"]
