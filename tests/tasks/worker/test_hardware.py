import json

import pytest

from rowwise_tasks.config import Config
from rowwise_tasks.errors import Refusal
from rowwise_tasks.worker.hardware import Hardware


def test_a_pinned_device_is_counted_among_those_that_the_worker_may_see(monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    assert Hardware.parse("gpu", "GPU:1").environment()["CUDA_VISIBLE_DEVICES"] == "1"
    assert Hardware.parse("tpu", "3").environment()["TPU_VISIBLE_CHIPS"] == "3"
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,6")
    assert Hardware.parse("gpu", "1").environment()["CUDA_VISIBLE_DEVICES"] == "6"
    assert Hardware("cpu").environment()["CUDA_VISIBLE_DEVICES"] == "-1"
    for accelerator, device in (("gpu", "2"), ("gpu", "TPU:0"), ("gpu", "-1"), ("cpu", "1")):
        with pytest.raises(Refusal, match="device"):
            Hardware.parse(accelerator, device).environment()


@pytest.mark.parametrize(
    ("change", "cause"),
    [({"ps": ["a"]}, "ps 0.*host:port"), ({"ps": ["a:1"]}, "its own"), ({"chief": []}, "chief")],
)
def test_a_faulty_cluster_is_refused_with_the_cause(monkeypatch, change, cause):
    cluster = {"chief": ["a:1"], "worker": ["b:1"], "ps": ["[::1]:2"]}
    monkeypatch.setenv("ROWWISE_CLUSTER", json.dumps(cluster | change))
    with pytest.raises(Refusal, match=f"ROWWISE_CLUSTER.*{cause}"):
        Config.load()
