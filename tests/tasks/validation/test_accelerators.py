import dataclasses

import pytest

from rowwise.settings.parameters import PARAMETERS
from rowwise.tpu import support

SPARSECORE = {"accelerator": "tpu", "embedding": {"placement": "sparsecore"}}
SERVERS = {"distribution": {"strategy": "parameter_server"}}


def tables(**arguments):
    return {"optimizer": {"tables": {"initial_accumulator": None} | arguments}}


def tpu(**settings):
    return {"embedding": {"tpu": settings}}


UNSUPPORTED = {
    "/optimizer/tables/type": tables(type="sparse_momentum", momentum=0.9),
    "/optimizer/tables/clip_gradient_min": tables(clip_gradient_min=0.0),
    "/optimizer/tables/clip_weight_max": tables(clip_weight_max=1),
    "/optimizer/tables/weight_decay_factor": tables(weight_decay_factor=0.1),
    "/optimizer/tables/use_gradient_accumulation": tables(use_gradient_accumulation=False),
    "/optimizer/tables/lazy_adam": tables(type="sparse_adam", lazy_adam=False),
    "/optimizer/tables/initial_accumulator_value": tables(
        type="sparse_ftrl", initial_accumulator_value=0
    ),
    "/model/embedding_l2": {"embedding": {"features": {"item": {"separator": "|"}}}},
}


@pytest.mark.parametrize("pointer", UNSUPPORTED)
def test_what_sparsecore_would_drop_is_refused_or_goes_to_the_default_device(api, pointer):
    patch = UNSUPPORTED[pointer]
    faults = api.faults("/v1/jobs", api.spec(SPARSECORE, patch))
    assert list(faults) == [pointer] and "'default_device'" in faults[pointer]
    api.validate(SPARSECORE, patch, {"embedding": {"placement": "default_device"}})
    warnings = api.validate({"accelerator": "tpu"}, patch)["warnings"]
    assert any(w.startswith("/embedding/placement") and pointer in w for w in warnings)


@pytest.mark.parametrize("name", support.SPARSECORE)
def test_each_argument_of_a_rule_is_converted_or_refused(name):
    kind, rule = PARAMETERS[name], support.SPARSECORE[name]
    for field in dataclasses.fields(kind)[1:]:
        is_flag = isinstance(field.default, bool) or field.name.startswith("multiply")
        value = not field.default if is_flag else -0.25 if "power" in field.name else 0.25
        settings = kind(0.5, **{field.name: value})
        if field.name in rule.arguments:
            converted = support.sparsecore_optimizer(settings, 0.5)
            assert getattr(converted, rule.arguments[field.name]) == value
            assert converted._slot_names() == list(rule.slots.values())
        else:
            with pytest.raises(ValueError, match=field.name):
                support.sparsecore_optimizer(settings, 0.5)


@pytest.mark.parametrize(
    ("pointer", "patches"),
    [
        ("/embedding/placement", [SPARSECORE, {"accelerator": "gpu"}]),
        ("/embedding/tpu/num_tensor_cores", [tpu(num_hosts=3, num_tensor_cores=8)]),
        ("/embedding/tpu/num_tensor_cores", [tpu(num_tensor_cores=6)]),
        (
            "/embedding/tpu/max_unique_ids_per_partition",
            [tpu(max_ids_per_partition=8, max_unique_ids_per_partition=9)],
        ),
        ("/embedding/tpu/num_hosts", [tpu(num_hosts=3)]),
        ("/training/precision", [SPARSECORE, {"training": {"precision": "mixed_float16"}}]),
        ("/distribution/strategy", [SERVERS, {"accelerator": "tpu"}]),
        ("/distribution/staleness", [SERVERS, {"distribution": {"staleness": -1}}]),
        ("/distribution/cluster", [SERVERS, {"distribution": {"cluster": {}}}]),
        ("/optimizer/tables/clipnorm", [SERVERS, tables(type="yogi", clipnorm=1.0)]),
        ("/optimizer/tables/type", [SERVERS, tables(type="lamb")]),
    ],
)
def test_settings_that_cannot_be_honoured_are_refused(api, pointer, patches):
    assert list(api.faults("/v1/jobs", api.spec(*patches))) == [pointer]


def test_settings_with_no_effect_get_a_warning(api):
    def warned(*patches):
        return [warning.split(":")[0] for warning in api.validate(*patches)["warnings"]]

    assert warned(SPARSECORE, tpu(num_hosts=1, max_ids_per_partition=64)) == []
    idle = {"distribution": {"workers": 2, "servers": 2, "staleness": 1}}
    assert warned(idle, SERVERS) == []
    for workers in (1, 3):
        uneven = {"distribution": {"workers": workers}}
        assert warned(idle, SERVERS, uneven) == ["/distribution/staleness"]
    assert sorted(warned(idle)) == [f"/distribution/{x}" for x in sorted(idle["distribution"])]
    assert warned(tpu(num_hosts=1)) == ["/embedding/tpu"]
    elsewhere = SPARSECORE, {"embedding": {"placement": "default_device"}}
    assert warned(*elsewhere, tpu(max_ids_per_partition=8)) == [
        "/embedding/tpu/max_ids_per_partition"
    ]


def test_a_table_may_be_larger_than_one_machine_if_enough_servers_share_it(api, service, train):
    rows = service.config.memory_limit // 4000
    table = {"ids": "hash", "vocabulary_size": rows, "embedding_dim": 1000}
    huge = {"model": {"type": "mlp"}, "embedding": {"tables": {"users": table}}}
    faults = api.faults("/v1/jobs", api.spec(huge, SERVERS))
    assert list(faults) == ["/embedding"] and "distribution.servers" in faults["/embedding"]
    job = api.submit(huge, SERVERS, {"distribution": {"servers": 16}})
    assert "without ROWWISE_CLUSTER" in job["warnings"][-1]
    assert "of memory" in train(job)["error"]
