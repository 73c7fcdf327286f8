import copy
import json

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from rowwise_tasks.spec.job import JobSpec


def tables(**arguments):
    return {"optimizer": {"tables": arguments}}


FAULTS = {
    "/trainig": ({"trainig": {}}, "Did you mean 'training'?"),
    "/training/epoch": ({"training": {"epoch": 1}}, "Did you mean 'epochs'?"),
    "/training/batch_size": ({"training": {"batch_size": 0}}, "greater than or equal to 1"),
    "/data/task": ({"data": {"task": "ranking"}}, "'regression', 'binary' or 'retrieval'"),
    "/data/numeric/1": ({"data": {"numeric": ["age", "agee"]}}, "no column 'agee'. Did you mean"),
    "/embedding/tables/users/ids": (
        {"embedding": {"tables": {"users": {"ids": "hashed"}}}},
        "'vocabulary'",
    ),
    "/embedding/tables/users/dim": (
        {"embedding": {"tables": {"users": {"dim": 4}}}},
        "Choose from: embedding_dim, ids",
    ),
    "/embedding/features/a~1b": (
        {"embedding": {"features": {"a/b": {"table": "users"}}}},
        "no column 'a/b'",
    ),
    "/embedding/features/item/table": (
        {"embedding": {"features": {"item": {"table": "itms"}}}},
        "no table 'itms'",
    ),
    "/embedding": (
        {"embedding": {"tables": {n: {"embedding_dim": 10**12} for n in ("users", "items")}}},
        "Lower embedding_dim",
    ),
    "/model/hidden_units": ({"model": {"hidden_units": [4]}}, "Unknown argument"),
    "/optimizer/tables/beta": (tables(beta=1), "Unknown argument 'beta'"),
    "/optimizer/tables/learning_rate": (tables(learning_rate="fast"), "a number of 0 or more"),
    "/optimizer/tables/use_gradient_accumulation": (
        tables(clip_gradient_max=0.0, use_gradient_accumulation=False),
        "Set use_gradient_accumulation to true",
    ),
    "/optimizer/tables/variables/1": (
        tables(variables=["tables/*", "table/*"]),
        "matches no variable.*tables/users/embeddings",
    ),
    "/optimizer/zero/variables/0": (
        {"optimizer": {"zero": {"variables": ["*/users/bias"], "type": "adam"}}},
        "'tables' and 'zero', own tables/users/bias",
    ),
    "/optimizer": (
        {"optimizer": {"dense": {"variables": ["dense/output/*"]}}},
        "No optimizer owns dense/numeric/kernel",
    ),
    "/optimizer/dense/type": ({"optimizer": {"dense": {"type": "yoga"}}}, "Did you mean 'yogi'"),
    "/accelerator": ({"accelerator": "abacus"}, "'cpu'"),
    "/tags/1": ({"tags": ["good", "b@d"]}, "b@d"),
}
MORE_FAULTS = {
    "/data/test/0/format/delimter": (
        {"data": {"test": [{"source": "x", "format": {"delimter": ";"}}]}},
        "Did you mean 'delimiter'?",
    ),
    "/data/test/source": ({"data": {"test": {"format": {"decimal": ","}}}}, "source is missing"),
    "/data/positive_label": ({"data": {"positive_label": 5}}, "needs the task 'binary'"),
    "/data/transforms/user": (
        {"data": {"transforms": {"user": {"type": "signed_log"}}}},
        "data.numeric",
    ),
    "/data/transforms/age/buckets": (
        {"data": {"transforms": {"age": {"buckets": 4}}}},
        "needs the type",
    ),
    "/data/time_column": ({"data": {"time_column": "age", "validation_fraction": 0}}, "holds out"),
    "/embedding/min_count": ({"embedding": {"min_count": 2}}, "for embedding.columns"),
    "/embedding/tables/users/vocabulary_size": (
        {"embedding": {"tables": {"users": {"ids": "hash"}}}},
        "hash ids need one",
    ),
    "/embedding/tables/users/combiner": (
        {"embedding": {"tables": {"users": {"combiner": "sum"}}}},
        "No feature combines",
    ),
    "/optimizer/tables/schedule/decay_steps": (tables(schedule={"decay_steps": 9}), "not decay"),
    "/data/train": ({"data": {"train": "/etc/passwd"}}, "no data set"),
    "/data/label": ({"data": {"label": None}}, "missing"),
    "/data/format/encoding": ({"data": {"format": {"encoding": "hex"}}}, "such as 'utf-8'"),
    "/data/numeric/0": ({"data": {"numeric": ["rating"]}}, "is the label"),
    "/data/validation_fraction": (
        {"data": {"validation_fraction": 1}},
        "less than 1",
    ),
    "/embedding/tables": (
        {"embedding": {"tables": {"users": {"embedding_dim": 8}}}},
        "items has 4, users has 8",
    ),
    "/embedding/tables/spare": (
        {"embedding": {"tables": {"spare": {"embedding_dim": 4}}}},
        "No feature reads",
    ),
    "/model/type": ({"model": {"type": "tree"}}, "factorization, keras, mlp"),
    "/optimizer/dense/use_ema": ({"optimizer": {"dense": {"use_ema": True}}}, "no moving average"),
    "/optimizer/dense/variables": ({"optimizer": {"dense": {"variables": "dense/*"}}}, "list"),
    "/training/early_stopping_patience": (
        {"data": {"validation_fraction": 0}, "training": {"early_stopping_patience": 1}},
        "needs validation rows",
    ),
}


@pytest.mark.parametrize("pointer", FAULTS | MORE_FAULTS)
def test_one_mistake_gives_one_fault_that_says_how_to_mend_it(api, pointer):
    patch, words = (FAULTS | MORE_FAULTS)[pointer]
    faults = api.faults("/v1/jobs/validate", api.spec(patch))
    assert list(faults) == [pointer]
    assert all(part in faults[pointer] for part in words.split(".*"))


def test_all_faults_come_in_one_answer_and_nothing_is_queued(api):
    spec = api.spec(*(patch for patch, _ in FAULTS.values()))
    assert set(api.faults("/v1/jobs", spec)) == set(FAULTS)
    assert api.call("GET", "/v1/jobs", 200) == {"items": [], "next": None}


def test_an_empty_spec_is_told_what_it_needs(api):
    assert set(api.faults("/v1/jobs", {})) == {"/data", "/embedding"}
    assert set(api.faults("/v1/jobs", [])) == {""}


def test_a_valid_spec_shows_each_variable_with_its_owner(api):
    answer = api.validate()
    assert [tuple(variable.values())[:3] for variable in answer["variables"]] == [
        ("tables/items/embeddings", "tables", [21, 4]),
        ("tables/items/bias", "tables", [21, 1]),
        ("tables/users/embeddings", "tables", [31, 4]),
        ("tables/users/bias", "tables", [31, 1]),
        ("dense/numeric/kernel", "dense", [1, 1]),
        ("dense/output/bias", "dense", [1]),
    ]
    assert answer["warnings"] == []


def test_memory_counts_the_slots(api):
    wide = {"embedding": {"tables": {n: {"embedding_dim": 1000} for n in ("users", "items")}}}
    sgd = tables(type="sparse_sgd", initial_accumulator=None)
    saved = api.validate(wide)["memory_bytes"] - api.validate(wide, sgd)["memory_bytes"]
    slots = 4 * (21 + 31) * 1001
    assert saved == slots + slots // 16  # Writing a checkpoint takes a sixteenth more.


def test_a_table_shows_the_memory_of_its_slots_and_of_other_optimizers(api):
    table, *_, dense = api.validate()["variables"]
    others = {"sm3": 4 * 21, "sparse_adagrad": 4 * 21 * 4, "sparse_adam": 2 * 4 * 21 * 4}
    assert (table["slot_bytes"], table["slot_bytes_by_type"]) == (4 * 21 * 4, others)
    assert (dense["slot_bytes"], dense["slot_bytes_by_type"]) == (2 * 4, None)


def test_a_spec_without_a_layout_shows_the_one_that_it_gets(api):
    short = {"tables": None, "features": None, "columns": ["user", "item"]}
    answer = api.validate({"optimizer": None, "embedding": short})
    assert answer["warnings"] == []
    assert answer["spec"]["optimizer"]["tables"]["initial_accumulator"] == pytest.approx(
        10 / 64**2, 0.1
    )
    assert answer["variables"][0]["path"] == "tables/item/embeddings"
    assert JobSpec.model_validate(answer["spec"]).document() == answer["spec"]


@pytest.mark.parametrize(
    ("arguments", "field"),
    [
        ({"initial_accumulator": None}, "initial_accumulator"),
        ({"initial_accumulator": None, "type": "adagrad"}, "initial_accumulator_value"),
        ({"initial_accumulator": None, "type": "sparse_sgd"}, "learning_rate"),
        ({"initial_accumulator": None, "type": "sm3", "momentum": 0.9}, "momentum"),
        ({"use_gradient_accumulation": False}, "use_gradient_accumulation"),
        ({"learning_rate": 0}, "learning_rate"),
    ],
)
def test_settings_that_would_do_little_get_a_warning(api, arguments, field):
    patches = tables(**arguments), {"training": {"batch_size": 512}}
    warnings = api.validate(*patches)["warnings"]
    assert any(warning.startswith(f"/optimizer/tables/{field}: ") for warning in warnings)
    assert api.submit(*patches)["warnings"] == warnings


def places(value, path=()):
    children = value.items() if isinstance(value, dict) else ()
    children = enumerate(value) if isinstance(value, list) else children
    for key, child in children:
        yield (*path, key)
        yield from places(child, (*path, key))


JUNK = st.recursive(
    st.sampled_from([None, True, -1, 0, 0.5, 10**400, 1e308, "", "\0", "x", "*", "[", "\ud800"]),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from(["", "type", "table", "x", "\ud800"]), inner, max_size=2)
    ),
    max_leaves=4,
)


@settings(max_examples=300, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(data=st.data())
@pytest.mark.long
def test_junk_in_any_field_never_crashes_the_service(api, data):
    spec = copy.deepcopy(api.validate()["spec"])
    for _ in range(data.draw(st.integers(1, 3))):
        *parents, key = data.draw(st.sampled_from(list(places(spec))))
        section = spec
        for parent in parents:
            section = section[parent]
        section[key] = data.draw(JUNK)
    headers = {"content-type": "application/json"}
    response = api.http.post("/v1/jobs", content=json.dumps(spec), headers=headers)
    assert response.status_code in (202, 422)
