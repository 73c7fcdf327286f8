import pytest
from google.protobuf import text_format
from tensorflow.core.protobuf.tpu.tpu_embedding_configuration_pb2 import TPUEmbeddingConfiguration

import rowwise


def test_the_configuration_has_each_table_feature_rule_and_setting(api, train):
    def configuration(job):
        text = api.http.get(f"/v1/jobs/{job['id']}/tpu-config").text
        return text_format.Parse(text, TPUEmbeddingConfiguration()), "estimate" in text

    odd = 'it"ems\n'
    tpu = {"num_hosts": 2, "num_tensor_cores": 8, "pipeline_execution_with_tensor_core": True}
    tables = {"items": None, odd: {"embedding_dim": 4}}
    biases = {"variables": ["tables/*/bias"], "type": "sparse_ftrl", "learning_rate": 0.1}
    job = api.submit(
        {
            "embedding": {"tpu": tpu, "tables": tables, "features": {"item": {"table": odd}}},
            "optimizer": {
                "tables": {"variables": ["tables/*/embeddings"], "clip_gradient_max": 1.0},
                "biases": biases | {"schedule": {"type": "cosine"}},
            },
        }
    )
    (queued, is_estimate), ended = configuration(job), configuration(train(job))
    assert is_estimate and ended == (queued, False)
    assert {field: getattr(queued, field) for field in tpu} == tpu
    shapes = [(t.name, t.vocabulary_size, t.dimension) for t in queued.table_descriptor]
    assert shapes == [(odd, 21, 4), (f"{odd}/bias", 21, 1), ("users", 31, 4), ("users/bias", 31, 1)]
    features = [(f.name, f.table_id, *f.input_shape) for f in queued.feature_descriptor]
    assert features == [("item", 0, 8), ("item/bias", 1, 8), ("user", 2, 8), ("user/bias", 3, 8)]
    adagrad, ftrl = (table.optimization_parameters for table in queued.table_descriptor[:2])
    expected = rowwise.AdagradParameters(0.2, clip_gradient_max=1.0)
    assert adagrad == rowwise.tpu.optimization_parameters(expected)
    assert ftrl.learning_rate.HasField("dynamic") and ftrl.ftrl.lr_power == pytest.approx(-0.5)


def test_a_rule_without_a_proto_is_named(api):
    job = api.submit({"optimizer": {"tables": {"type": "sm3", "initial_accumulator": None}}})
    (fault,) = api.call("GET", f"/v1/jobs/{job['id']}/tpu-config", 422)["errors"]
    assert fault["pointer"] == "/optimizer/tables/type" and "'sm3'" in fault["detail"]
