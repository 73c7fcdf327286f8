import itertools

import numpy as np
import pyarrow as pa
import pytest

from rowwise_tasks.data import encoding, sample, splits
from rowwise_tasks.data.encoding import spelling_warnings
from rowwise_tasks.data.order import RowOrder
from rowwise_tasks.errors import Refusal
from tests.logs import as_csv, as_text, log_rows, log_spec


@pytest.fixture
def prepare(api, encode):
    def run(*patches):
        encoder, train, validation, _ = encode(api.spec(*patches))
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
    assert list(api.faults("/v1/jobs", api.spec(*one_class))) == ["/data/label", "/data/validation"]
    one_held_out = files(api, "a,b,1,1\nb,c,1,0\n", "a,a,1,0\n"), {"data": {"task": "binary"}}
    assert "negative in all 1 validation rows" in str(
        api.faults("/v1/jobs", api.spec(*one_held_out))
    )
    empty = {"data": {"validation_fraction": 1e-6}}
    with pytest.raises(Refusal, match="None of the 1000 rows is left for validation"):
        prepare(empty)
    assert list(api.faults("/v1/jobs", api.spec(empty))) == ["/data/validation_fraction"]


def test_a_vocabularys_size_is_estimated_from_a_sample():
    ids = np.random.default_rng(0).integers(0, 200_000, 50_000).astype(str)
    estimate = sample.estimate_ids(pa.chunked_array([ids]), share_seen=0.01, min_count=1)
    assert estimate == pytest.approx(200_000, rel=0.1)


def test_requests_get_the_inputs_of_the_file_for_every_kind_of_column(api, encode):
    rows = log_rows()
    spec = log_spec(api.upload(as_csv(rows)))
    encoder, train, validation, _ = encode(spec)
    assert (len(train), len(validation)) == (480, 120)  # The last four days of twenty.
    examples = validation.read()
    batch = examples.take(np.arange(120), 120)
    for given in (rows[480:], [{key: as_text(x) for key, x in row.items()} for row in rows[480:]]):
        bags, numeric = encoder.encode(given)
        np.testing.assert_equal((tuple(bags), numeric), (tuple(examples.bags), batch.numeric))


def test_hash_and_integer_ids_use_only_rows_that_were_trained(api, prepare):
    tables = {
        "users": {"ids": "hash", "vocabulary_size": 1000},
        "items": {"ids": "integer", "vocabulary_size": 10},
    }
    data = files(api, "Hello,007,1,1\n42,3.0,1,2\n", "42.0,7,1,1\nnew,4,1,1\n,,1,1\n")
    encoder, train, validation = prepare(data, {"embedding": {"tables": tables}})
    assert train.ids[0].tolist() == [8, 4]
    assert train.ids[1][0] == 1 + 15404698994557526151 % 1000  # As TensorFlow's tests hash it.
    assert validation.ids.tolist() == [[8, 0, 0], [train.ids[1][1], 0, 0]]
    with pytest.raises(ValueError, match=r"'item'.*'10' is not a whole number from 0 to 9"):
        encoder.encode([{"user": "a", "item": 10, "age": 1}])


def test_an_id_that_is_spelt_both_ways_gets_a_warning(api, prepare):
    encoder, _, _ = prepare(files(api, "17,1.0,1,1\n17.0,2,1,2\n", "a,a,1,1\n"))
    (warning,) = encoding.spelling_warnings(encoder)
    assert "'users' has 1 ids twice, as 17 and 17.0" in warning


def test_a_common_value_takes_one_bucket_and_a_blank_its_own(api, prepare):
    ages = [0] * 900 + list(range(1, 91))
    data = files(api, "".join(f"a,b,{age},{age}\n" for age in ages), "a,b,,1\na,b,1e300,1\n")
    buckets = {"data": {"transforms": {"age": {"type": "quantile_buckets", "buckets": 4}}}}
    _, train, validation = prepare(data, buckets)
    assert np.bincount(train.codes[0].astype(int)).tolist() == [0, 900, 30, 30, 30]
    assert validation.take(np.arange(2), 2).numeric.tolist() == [[1, 0, 0, 0, 0], [0, 0, 0, 0, 1]]


def test_a_label_that_training_never_had_must_be_listed(api, prepare):
    data = files(api, "a,b,1,>50K\na,b,1,<=50K\n", "a,b,1,>50K.\na,b,1,<=50K.\n")
    named = {"data": {"task": "binary", "positive_label": [">50K", ">50K."]}}
    cause = "line 3, column 'rating': The training rows never had the label '<=50K.'"
    assert cause in api.faults("/v1/jobs", api.spec(data, named))["/data/validation"]
    with pytest.raises(Refusal, match=cause):
        prepare(data, named)
    _, train, validation = prepare(data, named, {"data": {"negative_label": "<=50K."}})
    assert train.labels.tolist() == validation.labels.tolist() == [1, 0]
    misspelt = api.spec(data, {"data": {"task": "binary", "positive_label": "rich"}})
    assert "'<=50K', '>50K'" in api.faults("/v1/jobs", misspelt)["/data/positive_label"]


def test_a_file_of_many_windows_is_streamed_in_the_stored_order_from_any_step(api, encode):
    count = 300_000
    lines = "".join(f"{row % 7},{row % 5}|{row % 3},{row}\n" for row in range(count))
    embedding = {"tables": {"t": {}}, "features": {"a": {"table": "t"}}}
    embedding["features"]["b"] = {"table": "t", "separator": "|"}
    data = {"train": api.upload(f"a,b,y\n{lines}".encode()), "label": "y", "task": "regression"}
    encoder, train, _, _ = encode(
        {"data": data | {"validation_fraction": 0}, "embedding": embedding}
    )
    order = RowOrder(count, 7000, 0)
    for step, batch in zip(range(35, 50), train.shuffled(order, 35), strict=False):
        rows = order.batch(step)
        found = np.round(batch.labels[: batch.size] * encoder.label.stddev + encoder.label.mean)
        np.testing.assert_array_equal(found, rows)
        np.testing.assert_array_equal(batch.ids.ids[: batch.size], 1 + rows % 7)
        np.testing.assert_array_equal(batch.ids.ids[7001::2][: batch.size], 1 + rows % 3)
        assert abs(np.mean(rows) / count - 0.5) < 0.1  # The file is sorted by its label.


@pytest.mark.parametrize("twin", ["zoë", "Zoë.", "Ｚoë", "Zoe\u0308"])
def test_an_id_typed_in_two_ways_is_warned_of(api, prepare, twin):
    encoder, *_ = prepare(files(api, f"Zoë,a,1,1\n{twin},b,1,2\nZoe,a,1,2\n", "a,a,1,0\n"))
    (warning,) = spelling_warnings(encoder)
    assert "1 of the ids" in warning and ascii(twin) in warning


def test_a_later_job_on_the_same_rows_fits_no_encoder_and_a_retry_no_baseline(
    api, train, monkeypatch
):
    job, steps = api.submit(), itertools.count()
    baseline = train(job, should_stop=lambda: next(steps) == 2)["baseline_metrics"]
    with monkeypatch.context() as patch:
        patch.delattr("rowwise_tasks.training.evaluation.held_out.HeldOut.baseline")
        assert train(job)["baseline_metrics"] == baseline != {}
    monkeypatch.delattr("rowwise_tasks.data.fit_encoder.fit")
    assert api.outcome(train(api.submit())) == api.outcome(job)
