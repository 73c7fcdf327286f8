"""Real trainers, which find in their cache what an earlier one compiled."""

import pytest

from tests.acceptance.processes import environment, serving
from tests.conftest import BACKEND

pytestmark = pytest.mark.long

OFTEN = {"training": {"epochs": 4, "checkpoint_every_steps": 2, "keep_checkpoints": 99}}
# On TensorFlow, this is wide enough for the Numba kernels.
WIDE = {
    "embedding": {"tables": {name: {"embedding_dim": 160} for name in ("users", "items")}},
    "training": {"batch_size": 900},
}


def test_a_restore_and_a_new_rate_compile_nothing_and_damage_costs_no_bit(tmp_path):
    tmp_path = tmp_path / 'it\'s a "home"'
    tmp_path.mkdir()

    def compiled():
        files = (tmp_path / "home/compiled").rglob("*")
        return {x: x.stat().st_mtime_ns for x in files if x.is_file() and x.stat().st_size}

    def restored(job):
        return api.wait(api.restore(job, checkpoint_id=api.list(job, "checkpoints")[0]["id"]))

    with serving(tmp_path, environment(tmp_path, shares_code=False), workers=1) as (_, api):
        for sizes in ({}, WIDE) if BACKEND == "tensorflow" else ({},):
            earlier, job = compiled(), api.wait(api.submit(OFTEN, sizes))
            before, expected = compiled(), api.outcome(job)
            assert before.keys() > earlier.keys()
            assert api.outcome(restored(job)) == expected
            assert compiled() == before
        assert any(file.suffix == ".nbc" for file in before) == (BACKEND == "tensorflow")
        rate = {"optimizer": {"tables": {"learning_rate": 0.0123}}}
        assert api.wait(api.submit(OFTEN, sizes, rate))["status"] == "succeeded"
        steps = {file for file in compiled().keys() - before.keys() if "initial" not in file.name}
        assert steps == set()

        for file in compiled():
            file.write_bytes(b"?")
        assert api.outcome(restored(job)) == expected
