import pytest

import rowwise
from rowwise.families.architecture import Architecture, TableShape
from rowwise.families.mlp import Mlp
from rowwise.families.tasks import BINARY
from rowwise.settings.layout import OptimizerLayout
from rowwise.settings.optimizers import SM3Settings, YogiSettings
from rowwise.settings.stock import Adam
from rowwise_tasks.store.schema import Checkpoint
from rowwise_tasks.training.runtimes.tensorflow.kernels import learner
from rowwise_tasks.training.runtimes.tensorflow.kernels.learner import fastest_step
from tests.tasks.training.sparse_jobs import digests, manifests

DECAYING = rowwise.AdagradParameters(0.1, 1e-3, weight_decay_factor=0.1, clip_weight_max=0.3)
EAGER_ADAM = rowwise.AdamParameters(0.001, epsilon=1e-3, lazy_adam=False)


@pytest.mark.parametrize(
    ("settings", "batch_size", "kind"),
    [
        (DECAYING, 2048, "kernels"),
        (SM3Settings(clipvalue=1.0), 2048, "kernels"),
        (DECAYING, 8, "xla"),
        (SM3Settings(clipnorm=1.0), 2048, "xla"),
        (SM3Settings(weight_decay=0.1), 2048, "xla"),
        (YogiSettings(), 2048, "xla"),
        (EAGER_ADAM, 2048, "xla"),
        (Adam(), 2048, "xla"),
    ],
)
def test_the_kernels_take_large_batches_under_rules_that_see_one_row(settings, batch_size, kind):
    architecture = Architecture(Mlp(), BINARY, {"t": TableShape(9, 256)}, {"f": "t"}, 0)
    layout = OptimizerLayout({"all": settings}, dict.fromkeys(architecture.shapes(), "all"))
    assert fastest_step(architecture, layout, batch_size) == kind


def test_a_run_keeps_its_kind_of_step(api, service, submit, train, monkeypatch):
    job = train(submit())
    monkeypatch.setattr(learner, "_MIN_KERNEL_FLOATS", 0)
    restored = train(api.restore(job, overrides={"training": {"max_steps": 13}}))
    assert manifests(api, service, restored)[13].step == "xla"


def test_a_stored_mlp_step_goes_on_with_the_kernels(api, service, submit, train, monkeypatch):
    monkeypatch.setattr(learner, "_MIN_KERNEL_FLOATS", 0)
    job = train(submit({"model": {"type": "mlp"}}))
    monkeypatch.undo()
    middle = api.list(job, "checkpoints")[1]["id"]
    with service.database.write() as session:
        row = session.get(Checkpoint, middle)
        row.manifest = row.manifest | {"step": "mlp"}
    restored = train(api.restore(job, checkpoint_id=middle))
    last = manifests(api, service, restored)[12]
    assert (last.step, last.base_iterations, last.digest) == ("kernels", 4, digests(api, job)[12])
    assert "step, from mlp to kernels. Last bits" in str(api.list(restored, "events"))
