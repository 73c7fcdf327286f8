from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.servers import on_both_databases

ROWS = [{"user": "001", "item": f"i{item}", "age": 40} for item in range(9)]


@on_both_databases
@pytest.mark.long
def test_a_name_switches_goes_back_and_always_answers_from_one_model(api, train):
    jobs = [train(api.submit({"training": {"max_steps": steps}})) for steps in (1, 2, 3)]
    expected = {job["id"]: api.predict(job, ROWS) for job in jobs}
    first, second, third = expected

    def point(job_id, status=200):
        return api.call("PUT", "/v1/models/shop", status, json={"job_id": job_id})

    def ask(_):
        return api.call("POST", "/v1/models/shop/predict", 200, json={"rows": ROWS})

    point(api.submit()["id"], 409), point("job_none", 422)
    api.call("POST", "/v1/models/shop/predict", 404, json={"rows": ROWS})
    with ThreadPoolExecutor(4) as pool:
        assert [model["version"] for model in pool.map(point, [first] * 4)] == [1] * 4
    with ThreadPoolExecutor(3) as pool:
        answers = pool.map(ask, range(150))
        point(second), point(third)
        assert "'shop' points" in api.call("DELETE", f"/v1/jobs/{third}", 409)["detail"]
        api.call("DELETE", f"/v1/jobs/{second}", 204)
        assert all(answer["predictions"] == expected[answer["job_id"]] for answer in answers)
    assert ask(0)["job_id"] == third
    lists = api.call(
        "POST", "/v1/models/shop/recommend", 200, json={"rows": [{"user": "new", "age": 3}]}
    )
    assert len(lists["recommendations"][0]) == 10

    model = api.call("POST", "/v1/models/shop/rollback", 200)
    assert [each["job_id"] for each in model["history"]] == [first, second, third, first]
    assert ask(0)["predictions"] == expected[first]
    api.call("POST", "/v1/models/shop/rollback", 409)
    assert [each["name"] for each in api.call("GET", "/v1/models", 200)["items"]] == ["shop"]
    api.call("DELETE", "/v1/models/shop", 204)
    api.call("DELETE", f"/v1/jobs/{first}", 204)
