import numpy as np
import pytest

import rowwise
from rowwise_tasks.training.step.learner import Learner
from tests.tasks.training import kit

pytestmark = pytest.mark.long


@pytest.mark.parametrize(
    ("model", "precision"),
    [("dlrm", "mixed_bfloat16"), ("deepfm", "mixed_float16"), ("dcn", "mixed_bfloat16")],
)
def test_mixed_precision_ends_near_float32_and_restores_exactly(api, train, model, precision):
    patch = {"model": {"type": model}, "training": {"checkpoint_every_steps": 20}}
    full = train(api.submit(patch))
    mixed = train(api.submit(patch, {"training": {"precision": precision}}))
    assert mixed["metrics"] != full["metrics"]
    assert mixed["metrics"] == pytest.approx(full["metrics"], abs=0.03)
    early = api.list(mixed, "checkpoints")[0]
    assert early["stored_bytes"] == api.list(full, "checkpoints")[0]["stored_bytes"]
    if precision == "mixed_float16":
        assert api.outcome(train(api.restore(mixed, checkpoint_id=early["id"]))) == api.outcome(
            mixed
        )


def test_a_step_that_overflows_float16_is_taken_in_float32():
    layout = kit.layout_for(kit.MLP, rowwise.AdagradParameters(0.1))
    learner = Learner(kit.MLP, layout, kit.initial_weights(kit.MLP), precision="mixed_float16")
    batch = next(kit.batches([16], 16))
    batch = batch._replace(numeric=np.full_like(batch.numeric, 1e5))
    kit.assert_trains_as_one_cpu(learner, kit.MLP, layout, [batch], atol=1e-3)
