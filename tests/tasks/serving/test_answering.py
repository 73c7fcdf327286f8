"""How the predictor shares its time and memory between requests."""

import json
from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue
from threading import Event

import numpy as np

from rowwise.inference.served import ServedModel
from rowwise_tasks.jobs import trained
from rowwise_tasks.serving import frames
from rowwise_tasks.serving.answering import Answerer
from rowwise_tasks.serving.model_cache import ModelCache
from tests.clicks import click_rows, click_spec

SHORT = {
    "data": {"numeric": ["price"]},
    "model": {"hidden_units": [37, 19]},
    "training": {"epochs": 1},
}


def source_of(service, job):
    return json.dumps(trained.best(service.database, trained.of_job(job["id"])))


def test_a_prediction_has_the_same_bits_among_any_neighbours_and_no_fault_spreads(api, train):
    job, rows = train(api.post(click_spec(api, SHORT))), click_rows(1300)
    whole = api.predict(job, rows)
    order = np.random.default_rng(0).permutation(len(rows))
    assert api.predict(job, [rows[x] for x in order]) == [whole[x] for x in order]

    def ask(index):
        own = rows[index : index + 1 + index % 3] if index % 10 else [{"user": "u1", "item": "i1"}]
        return api.http.post(f"/v1/jobs/{job['id']}/predict", json={"rows": own}).json()

    with ThreadPoolExecutor(16) as clients:
        for index, answer in enumerate(clients.map(ask, range(100))):
            if index % 10:
                assert answer["predictions"] == whole[index : index + 1 + index % 3]
            else:
                assert [x["pointer"] for x in answer["errors"]] == ["/rows/0/price"]

    api.predict(job, [rows[0] | {"user": "new"}])
    api.call("POST", "/v1/models/none/predict", 404, json={"rows": []})
    text, model = api.http.get("/metrics").text, f'model="{job["id"]}"'
    assert f'rowwise_requests_total{{{model},outcome="ok",route="predict"}} 93.0' in text
    assert f'rowwise_requests_total{{{model},outcome="refused",route="predict"}} 10.0' in text
    assert f'rowwise_request_seconds_count{{{model},route="predict"}} 103.0' in text
    assert f"rowwise_unknown_ids_total{{{model}}} 1.0" in text and '"none"' not in text


def test_no_request_waits_for_a_large_one_or_for_another_model_to_load(
    api, service, train, monkeypatch
):
    job = train(api.post(click_spec(api, SHORT)))
    source, sent, may_load = source_of(service, job), SimpleQueue(), Event()
    answerer, row = Answerer(service.config, sent.put), json.dumps(click_rows(1)[0])

    def ask(id_, rows, source=source):
        for frame in frames.of_request(
            id_, {"source": source, "predict": True}, {"rows": [row] * rows}
        ):
            answerer.receive(frame)

    def next_to_end():
        while "answer" not in (frame := sent.get(timeout=60)):
            pass
        assert "unknown_ids" in frame["answer"]
        return frame["id"]

    ask(0, 1)
    assert next_to_end() == 0
    compile_ = ServedModel.of
    monkeypatch.setattr(ServedModel, "of", lambda model: may_load.wait() and compile_(model))
    ask(1, 1, json.dumps(json.loads(source) | {"job_id": "another"}))
    for id_, rows in (2, 100_000), (3, 100_000), (4, 100_000), (5, 1000), (6, 1):
        ask(id_, rows)
    assert {next_to_end(), next_to_end()} == {5, 6}
    for id_ in (2, 3, 4):
        answerer.receive({"id": id_, "cancel": True})
    may_load.set()
    assert next_to_end() == 1
    answerer.close()


def test_models_are_kept_by_their_memory_and_not_by_their_number(api, service, train):
    stored = json.loads(source_of(service, train(api.post(click_spec(api, SHORT)))))
    sources = [json.dumps(stored | {"job_id": str(x)}) for x in range(7)]
    size = ModelCache(service.config).get(sources[0]).result().nbytes
    cache = ModelCache(service.config.model_copy(update={"model_memory": int(5.5 * size)}))
    first = [cache.get(source).result() for source in sources]
    assert [cache.get(x).result() for x in sources[2:]] == first[2:]
    assert cache.get(sources[0]).result() is not first[0]
    # What is added to a dropped model does not count for the one that is loaded in its place.
    added = [
        cache.once(x, "key", object).result()
        for x in (first[0], first[0], cache.get(sources[0]).result())
    ]
    assert added[0] is added[1] is not added[2]
