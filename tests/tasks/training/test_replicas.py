import pytest

import rowwise
from rowwise.settings.optimizers import SM3Settings, YogiSettings
from rowwise.settings.stock import Adam
from rowwise_tasks.training.runtime_api.active import runtime
from tests.ratings import STEPS_AN_EPOCH
from tests.tasks.training import kit

pytestmark = pytest.mark.long

CLIPPED = rowwise.AdagradParameters(0.1, 1e-3, clip_gradient_max=0.01, weight_decay_factor=0.1)
MIRRORED = {"distribution": {"strategy": "mirrored"}}
# The tests divide the CPU in two on TensorFlow, and in four on JAX.
DISTRIBUTIONS = {"tensorflow": [("mirrored", 2)], "jax": [("mirrored", 4), ("sharded", 4)]}


@pytest.mark.parametrize(("strategy", "count"), DISTRIBUTIONS[runtime.name])
@pytest.mark.parametrize(
    ("architecture", "settings", "batches"),
    [
        (kit.FACTORIZATION, CLIPPED, kit.batches),
        (kit.FACTORIZATION, SM3Settings(learning_rate=0.01), kit.bag_batches),
        (kit.MLP, YogiSettings(clipnorm=0.01), kit.batches),
        (kit.MLP, Adam(epsilon=1e-3), kit.batches),
    ],
)
def test_several_devices_equal_one(architecture, settings, batches, strategy, count):
    layout = kit.layout_for(architecture, settings)
    learner = kit.learner_on({"strategy": strategy, "workers": count}, architecture, layout)
    # The replicas do not divide the batch, and in the last step one has no example.
    kit.assert_trains_as_one_cpu(learner, architecture, layout, batches([33, 20, 1], 33))


def test_a_checkpoint_restores_on_another_number_of_replicas(api, train):
    every_epoch = {"training": {"checkpoint_every_steps": STEPS_AN_EPOCH}}
    alone, mirrored = train(api.submit(every_epoch)), train(api.submit(every_epoch, MIRRORED))
    assert mirrored["metrics"] == pytest.approx(alone["metrics"], abs=1e-5)
    for job, change in ((alone, MIRRORED), (mirrored, {"distribution": None})):
        early = api.list(job, "checkpoints")[0]
        restored = train(api.restore(job, checkpoint_id=early["id"], overrides=change))
        assert early["iterations"] < restored["iterations"] == alone["iterations"]
        assert restored["metrics"] == pytest.approx(alone["metrics"], abs=1e-5)
    exact = train(api.restore(mirrored, checkpoint_id=early["id"]))
    assert api.outcome(exact) == api.outcome(mirrored)


def test_a_job_never_gets_fewer_or_other_devices_than_it_asks_for(api, train):
    for patch, cause in (
        ({"distribution": {"strategy": "mirrored", "workers": 5}}, "asks for 5 replicas"),
        ({"accelerator": "tpu"}, "finds no TPU"),
    ):
        job = train(api.submit(patch))
        assert (job["status"], job["iterations"]) == ("failed", 0)
        assert cause in job["error"]
