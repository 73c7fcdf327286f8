import numpy as np
import pyarrow as pa
import pytest

from rowwise_tasks.data import encoding, learning, sample, splits
from rowwise_tasks.data.cache import Cache
from rowwise_tasks.errors import Refusal
from rowwise_tasks.spec.defaults import with_defaults
from rowwise_tasks.spec.job import JobSpec


@pytest.fixture
def prepare(api, service):
    def run(*patches):
        spec = with_defaults(JobSpec.model_validate(api.spec(*patches)))
        cache = Cache(service.config.folder)
        rows = splits.load(service.sources, cache, spec, {})
        encoder = learning.learn(spec, rows)
        train, validation, _ = encoding.encode(cache, spec, rows, encoder)
        return encoder, train.read(), validation.read()

    return run


def files(api, train, validation):
    header = "user,item,age,rating\n"
    ids = [api.upload((header + rows).encode()) for rows in (train, validation)]
    return {"data": {"train": ids[0], "validation": ids[1]}}


def test_ids_are_text_and_requests_get_the_rows_of_the_file(api, prepare):
    users = ["7", "007", "NA", "é", "18446744073709551617", "5.0"]
    data = files(api, "".join(f"{user},a,1,1\n" for user in users), "new,a,1,1\n,a,1,1\n")
    encoder, train, validation = prepare(data)
    assert sorted(train.ids[1]) == [1, 2, 3, 4, 5, 6]
    assert validation.ids[1].tolist() == [0, 0]

    asked = [*users, 7, 7.0, " 7 ", 18446744073709551617, "5", "new", None]
    ids, _ = encoder.encode([{"user": user, "item": "a", "age": 1} for user in asked])
    known = train.ids[1].tolist()
    assert ids[:, 1].tolist() == [*known, known[0], known[0], known[0], known[4], known[5], 0, 0]


def test_all_is_learnt_from_the_training_rows_alone(api, prepare):
    data = files(api, "a,x,10,1\na,x,30,3\nb,x,,2\n", "b,x,50,9\n")
    rare = {"embedding": {"tables": {"users": {"min_count": 2}}}}
    encoder, train, validation = prepare(data, rare)
    assert train.ids[1].tolist() == [1, 1, 0]
    assert train.codes[0].tolist() == [-1, 1, 0]
    assert validation.codes[0].tolist() == [3]
    assert encoder.label.mean == 2


def test_features_that_share_a_table_share_its_ids(api, prepare):
    shared = {"tables": {"items": None}, "features": {"item": {"table": "users"}}}
    _, train, _ = prepare(files(api, "a,b,1,1\nb,c,1,2\n", "a,a,1,1\n"), {"embedding": shared})
    assert [column.tolist() for column in train.ids] == [[2, 3], [1, 2]]


def test_the_seed_draws_the_validation_rows(prepare):
    (_, train, first), (_, _, second) = (prepare({"training": {"seed": seed}}) for seed in (0, 1))
    assert (len(train), len(first), len(second)) == (900, 100, 100)
    assert first.ids[0].tolist() != second.ids[0].tolist()


def test_a_second_job_reads_the_cache_and_not_the_file(prepare, monkeypatch):
    _, first, _ = prepare()
    monkeypatch.setattr(splits, "opened", None)
    _, second, _ = prepare({"training": {"epochs": 9}})
    np.testing.assert_array_equal(first.labels, second.labels)


def test_one_class_or_an_empty_split_is_refused(api, prepare):
    one_class = files(api, "a,b,1,1\nb,c,1,1\n", "a,a,1,0\n"), {"data": {"task": "binary"}}
    with pytest.raises(Refusal, match="'rating' is 1 in all 2 training rows"):
        prepare(*one_class)
    assert list(api.faults("/v1/jobs", api.spec(*one_class))) == ["/data/label"]
    empty = {"data": {"validation_fraction": 1e-6}}
    with pytest.raises(Refusal, match="None of the 1000 rows is left for validation"):
        prepare(empty)
    assert list(api.faults("/v1/jobs", api.spec(empty))) == ["/data/validation_fraction"]


def test_a_vocabularys_size_is_estimated_from_a_sample():
    ids = np.random.default_rng(0).integers(0, 200_000, 50_000).astype(str)
    estimate = sample.estimate_ids(pa.chunked_array([ids]), share_seen=0.01, min_count=1)
    assert estimate == pytest.approx(200_000, rel=0.1)
