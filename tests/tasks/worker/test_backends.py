from types import SimpleNamespace

import pytest

from rowwise_tasks.config import Config
from rowwise_tasks.errors import Absent, Refusal
from rowwise_tasks.worker import backends, processes
from rowwise_tasks.worker.hardware import Hardware

BOTH = "jax", "tensorflow"


@pytest.fixture
def install(monkeypatch):
    def only(*packages):
        spec = SimpleNamespace(origin="/packages/libtpu/__init__.py")
        monkeypatch.setattr(backends, "find_spec", lambda name: spec if name in packages else None)

    return only


@pytest.mark.parametrize(
    ("installed", "asked", "accelerator", "seen_by", "chosen"),
    [
        (BOTH, None, "cpu", (), "tensorflow"),
        (["jax"], None, "cpu", (), "jax"),
        (BOTH, "jax", "cpu", (), "jax"),
        (BOTH, None, "gpu", BOTH, "jax"),
        (BOTH, None, "tpu", ["tensorflow"], "tensorflow"),
        (BOTH, "tensorflow", "gpu", BOTH, "tensorflow"),
    ],
)
def test_a_worker_gets_the_runtime_that_suits_its_devices(
    install, monkeypatch, installed, asked, accelerator, seen_by, chosen
):
    def ask(*_, backend, hardware):
        if backend not in seen_by:
            raise Absent
        return [{"name": "0"}]

    install(*installed)
    monkeypatch.setattr(processes, "ask", ask)
    assert processes.find_devices(Config(backend=asked), Hardware(accelerator))[0] == chosen


def test_a_runtime_that_is_asked_for_and_missing_is_never_replaced(install, monkeypatch):
    install("tensorflow")
    with pytest.raises(Refusal, match=r'ROWWISE_BACKEND is jax, but JAX is not.*".\[gpu-jax\]"'):
        backends.candidates(Config(backend="jax"), "gpu")
    monkeypatch.setenv("ROWWISE_BACKEND", "torch")
    with pytest.raises(Refusal, match=r"ROWWISE_BACKEND.*'tensorflow' or 'jax'"):
        Config.load()


@pytest.mark.parametrize("backend", BOTH)
def test_a_gpu_is_made_repeatable_and_an_operators_settings_win(backend, monkeypatch):
    monkeypatch.setenv("XLA_FLAGS", "--theirs")
    monkeypatch.setenv("XLA_PYTHON_CLIENT_MEM_FRACTION", "0.5")
    variables = Hardware("gpu").environment() | backends.environment(backend, "gpu")
    assert variables["XLA_FLAGS"] == "--xla_gpu_deterministic_ops=true --theirs"
    assert not {"TF_FORCE_GPU_ALLOW_GROWTH", "XLA_CLIENT_MEM_FRACTION"} & variables.keys()


def test_a_pod_takes_tensorflow_and_leaves_the_local_tpu_library_alone(install, monkeypatch):
    install(*BOTH, "libtpu")
    library = "TF_PLUGGABLE_DEVICE_LIBRARY_PATH"
    assert backends.environment("tensorflow", "tpu")[library] == "/packages/libtpu/libtpu.so"
    monkeypatch.setenv("TPU_NAME", "a-pod")
    assert backends.environment("tensorflow", "tpu")[library] == ""
    assert backends.candidates(Config(), "tpu") == ["tensorflow"]
