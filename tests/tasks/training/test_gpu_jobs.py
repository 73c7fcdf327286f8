"""Whole jobs on the paths that only a GPU takes, with the CPU standing in for it."""

import pytest
from keras import ops

from rowwise_tasks.training.checkpointing import saver
from rowwise_tasks.training.runtime_api.active import runtime
from rowwise_tasks.training.step.learner import Learner
from tests.shop import SIDE_FEATURES, TWO_TOWER, as_csv, purchases, shop_spec
from tests.tasks.training.sparse_jobs import ROWS, digests, manifests

pytestmark = pytest.mark.long

GPU = {"accelerator": "gpu"}


def test_a_job_says_where_it_ran_and_moves_between_a_gpu_and_a_cpu(api, train, pretend_gpu):
    often = {"training": {"checkpoint_every_steps": 7, "keep_checkpoints": 9}}
    on_cpu = train(api.submit(often))
    assert (on_cpu["runtime"], on_cpu["device"]) == (runtime.name, "1 × CPU")
    pretend_gpu()
    early = api.list(on_cpu, "checkpoints")[0]["id"]
    faster = GPU | {"training": {"precision": "tensorfloat32"}}
    job = train(api.restore(on_cpu, checkpoint_id=early, overrides=faster))
    assert (job["device"], job["warnings"]) == ("1 × GPU (made up)", [])
    assert job["metrics"] == pytest.approx(on_cpu["metrics"], abs=1e-5)
    assert "from 1 × CPU to 1 × GPU (made up). Last bits" in str(api.list(job, "events"))
    middle = api.list(job, "checkpoints")[2]["id"]
    assert api.outcome(train(api.restore(job, checkpoint_id=middle))) == api.outcome(job)


def test_a_delta_takes_only_its_blocks_from_the_device_and_has_a_full_copys_digest(
    api, service, submit, train, pretend_gpu, monkeypatch
):
    pretend_gpu()
    kind, copied = type(runtime.device()), []
    read_rows = kind.read_rows
    monkeypatch.setattr(kind, "read_rows", lambda *x: copied.append(len(x[2])) or read_rows(*x))
    # A block is one row of such a table, and a family with no biases has no other.
    wide = {name: {"embedding_dim": 128} for name in ("users", "items")}
    wide = GPU | {"embedding": {"tables": wide}, "model": {"type": "mlp"}}
    job = train(submit(wide))
    assert [bool(each.delta) for each in manifests(api, service, job).values()] == [0, 1, 1]
    # Two tables, and a slot for each. A step reads 32 rows of each.
    assert copied == [ROWS + 1] * 4 + [4 * 32] * 4 + [8 * 32] * 4
    restored = train(api.restore(job, checkpoint_id=api.list(job, "checkpoints")[1]["id"]))
    monkeypatch.setattr(saver, "LARGEST_DELTA", 0)
    assert digests(api, job) == digests(api, train(submit(wide)))
    assert digests(api, restored)[12] == digests(api, job)[12]


def test_lists_warm_starts_and_evaluations_equal_those_of_a_cpu(api, train, pretend_gpu):
    rows, short = purchases(), {"training": {"epochs": 2}}
    held_out, later = api.upload(as_csv(rows[:100])), api.upload(as_csv(rows[50:]))
    spec = shop_spec(api, rows[200:], SIDE_FEATURES, TWO_TOWER, short)
    spec["data"]["validation"] = held_out

    def figures(spec):
        job = train(api.post(spec))
        data = {"train": later, "validation": held_out}
        warm = train(api.post({"warm_start": {"job": job["id"]}, "data": data}))
        scored = train(api.evaluate(job, held_out))
        assert scored["device"] == warm["device"] == job["device"]
        return [job["metrics"], warm["metrics"], scored["test_metrics"]]

    on_cpu = figures(spec)
    pretend_gpu()
    assert figures(spec | GPU) == list(map(pytest.approx, on_cpu))


def test_the_trainer_holds_the_model_against_its_own_device(api, train, pretend_gpu):
    pretend_gpu(memory_bytes=1000)
    job = train(api.submit(GPU))
    assert job["status"] == "failed" and "a GPU there has 1,000 bytes free" in job["error"]


def test_long_bags_count_towards_device_memory_and_shorten_an_evaluations_batches(
    api, train, pretend_gpu, monkeypatch
):
    bag = "|".join(map(str, range(200)))
    lines = ["user,item,age,rating", *(f"{n % 9},{bag},{n},{n % 5}" for n in range(1200))]
    wide = {name: {"embedding_dim": 128} for name in ("users", "items")}
    patch = {
        "data": {"train": api.upload("\n".join(lines).encode()), "validation_fraction": 0.5},
        "embedding": {"tables": wide, "features": {"item": {"separator": "|"}}},
        "training": {"max_steps": 1},
    }
    pretend_gpu(memory_bytes=1e9)
    assert (
        "does not fit" in train(api.submit(GPU, patch, {"training": {"batch_size": 2048}}))["error"]
    )
    pretend_gpu()
    sizes, score = [], Learner.score
    monkeypatch.setattr(Learner, "score", lambda *x: sizes.append(len(x[1].labels)) or score(*x))
    assert train(api.submit(GPU, patch))["status"] == "succeeded"
    assert sizes == [256] * 3  # Of 2 × 256 × 128 floats a row, or 67 MB a call.


def test_running_out_of_device_memory_fails_with_the_sizes_and_is_not_retried(
    api, train, pretend_gpu, monkeypatch
):
    pretend_gpu()
    # 256 TB is more than any address space, so the runtime raises its own error.
    monkeypatch.setattr(type(runtime.device()), "upload", lambda *_: ops.ones((2**23, 2**23)))
    job = train(api.submit(GPU))
    assert (job["status"], job["attempt"]) == ("failed", 1)
    assert job["error"].startswith("The GPU ran out of memory. The job needs about 0.")
    assert "a GPU there has 80.00 GB free" in job["error"]
