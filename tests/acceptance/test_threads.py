import os
from functools import partial

import pytest

from tests.acceptance.processes import environment, running, serving
from tests.conftest import BACKEND

pytestmark = pytest.mark.long


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="Needs Linux's CPU affinity.")
def test_a_restore_on_fewer_cores_gives_the_same_bits(tmp_path):
    env = environment(tmp_path)
    # Wide enough for the kernel step, and for XLA to split its work over the threads.
    wide = {
        "embedding": {"tables": {name: {"embedding_dim": 160} for name in ("users", "items")}},
        "model": {"type": "mlp", "hidden_units": [1024, 512]},
        "training": {"epochs": 8, "batch_size": 900, "keep_checkpoints": 9},
    }
    one_core = partial(os.sched_setaffinity, 0, {min(os.sched_getaffinity(0))})
    with serving(tmp_path, env, workers=0) as (_, api):
        with running(env, "worker"):
            unbroken = api.wait(api.submit(wide))
        with running(env, "worker", preexec_fn=one_core):
            first = api.list(unbroken, "checkpoints")[0]["id"]
            restored = api.wait(api.restore(unbroken, checkpoint_id=first))
        kind = "kernels" if BACKEND == "tensorflow" else "xla"
        assert any(f"step: {kind}" in event["message"] for event in api.list(restored, "events"))
        assert restored["threads"] == len(os.sched_getaffinity(0))
        assert api.outcome(restored) == api.outcome(unbroken)
