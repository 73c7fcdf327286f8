from rowwise_tasks.worker.heartbeat import Heartbeat

# 2 GB of weights, and as much again of accumulators.
LARGE = {
    "accelerator": "gpu",
    "embedding": {
        "tables": {
            "users": {"ids": "hash", "vocabulary_size": 4_000_000, "embedding_dim": 124},
            "items": {"embedding_dim": 124},
        }
    },
}
SHARDED = {"distribution": {"strategy": "sharded"}}


def start_worker(service, *gigabytes, accelerator="gpu"):
    devices = [{"name": "", "description": "", "memory_bytes": int(x * 1e9)} for x in gigabytes]
    Heartbeat(service, accelerator, devices, "jax").beat()


def test_a_job_is_held_against_the_devices_of_the_live_workers(api, service):
    assert api.validate()["device_memory_bytes"] is None
    assert 4e9 < api.validate(LARGE)["device_memory_bytes"] < 4.5e9  # With no worker, it may wait.
    start_worker(service, 80, accelerator="tpu")
    start_worker(service, 2, 2, 2, 2)
    detail = api.faults("/v1/jobs", api.spec(LARGE))["/accelerator"]
    for words in ("4.03 GB of weights", "has 2.00 GB free", "4,000,001 × 124", "'sharded'"):
        assert words in detail
    plan = api.validate(LARGE, SHARDED)
    assert 1e9 < plan["device_memory_bytes"] < 1.5e9 and not plan["warnings"]
    two = {"distribution": {"workers": 2}}
    assert list(api.faults("/v1/jobs", api.spec(LARGE, SHARDED, two))) == ["/accelerator"]
    start_worker(service, 16)
    assert "will fail on 1 of the 2 gpu workers" in api.validate(LARGE)["warnings"][0]


def test_a_restore_is_held_against_them_too(api, service, train):
    job = train(api.submit({"training": {"max_steps": 1}}))
    start_worker(service, 0.001)
    faults = api.faults(f"/v1/jobs/{job['id']}/restore", {"overrides": {"accelerator": "gpu"}})
    assert list(faults) == ["/overrides/accelerator"]


def test_what_sharding_and_tensorfloat32_cannot_do_is_said(api):
    adafactor = {"optimizer": {"tables": {"type": "adafactor", "initial_accumulator": None}}}
    assert list(api.faults("/v1/jobs", api.spec(SHARDED, adafactor))) == ["/optimizer/tables/type"]
    cores = {"accelerator": "tpu", "embedding": {"placement": "sparsecore"}}
    assert list(api.faults("/v1/jobs", api.spec(SHARDED, cores))) == ["/distribution/strategy"]
    (warning,) = api.validate({"training": {"precision": "tensorfloat32"}})["warnings"]
    assert warning.startswith("/training/precision: tensorfloat32 has no effect")
