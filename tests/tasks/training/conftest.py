import pytest

from rowwise_tasks.training import placement
from rowwise_tasks.training.runtime_api.active import runtime
from tests.tasks.training import kit, sparse_jobs


@pytest.fixture
def submit(api):
    return sparse_jobs.submitter(api)


@pytest.fixture
def pretend_gpu(monkeypatch):
    """Gives jobs the CPU as a GPU with so much memory, so that they take all of a GPU's paths."""

    def open_devices(_):
        devices = kit.like_a_gpu()
        devices.accelerator = "gpu"
        return devices

    def install(memory_bytes=80e9):
        gpu = {"name": "GPU:0", "description": "made up", "memory_bytes": int(memory_bytes)}
        monkeypatch.setattr(placement.placement_class(), "open_devices", open_devices)
        monkeypatch.setattr(runtime, "list_devices", lambda _: [gpu])

    return install
