import pytest

import rowwise
from rowwise.families.architecture import Architecture, TableShape
from rowwise.families.dcn import Dcn
from rowwise.families.deepfm import DeepFm
from rowwise.families.dlrm import Dlrm
from rowwise.families.mlp import Mlp
from rowwise.families.tasks import BINARY
from rowwise.settings.layout import OptimizerLayout
from rowwise.settings.optimizers import SM3Settings, YogiSettings
from rowwise.settings.stock import Adam
from rowwise_tasks.store.schema import Checkpoint
from rowwise_tasks.training.runtimes.tensorflow.kernels import distinct_step, learner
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


@pytest.mark.parametrize(
    ("family", "width", "features", "kind"),
    [
        (Mlp(hidden_units=[256, 100]), 32, 26, "distinct"),
        (DeepFm(hidden_units=[100]), 32, 26, "distinct"),
        (Dcn(hidden_units=[], rank=128), 32, 26, "distinct"),
        (Dlrm(hidden_units=[1024]), 32, 26, "kernels"),
        (Mlp(hidden_units=[]), 32, 26, "kernels"),
        (Mlp(hidden_units=[256]), 30, 26, "kernels"),
        (Mlp(hidden_units=[256]), 256, 2, "kernels"),
        (Mlp(hidden_units=[64]), 8, 26, "kernels"),
    ],
)
def test_the_distinct_step_takes_a_costly_linear_first_layer(family, width, features, kind):
    columns = dict.fromkeys(map(str, range(features)), "t")
    architecture = Architecture(family, BINARY, {"t": TableShape(9, width)}, columns, 0)
    layout = OptimizerLayout({"all": DECAYING}, dict.fromkeys(architecture.shapes(), "all"))
    assert fastest_step(architecture, layout, 2048) == kind


def test_a_run_keeps_its_kind_of_step(api, service, submit, train, monkeypatch):
    job = train(submit())
    monkeypatch.setattr(learner, "_MIN_KERNEL_FLOATS", 0)
    restored = train(api.restore(job, overrides={"training": {"max_steps": 13}}))
    assert manifests(api, service, restored)[13].step == "xla"


@pytest.mark.parametrize("stored_as", ["distinct", "mlp"])
def test_a_run_of_the_distinct_step_goes_on_exactly(
    api, service, submit, train, monkeypatch, stored_as
):
    monkeypatch.setattr(learner, "_MIN_KERNEL_FLOATS", 0)
    monkeypatch.setattr(learner, "_MIN_PRODUCTS", 1)
    monkeypatch.setattr(distinct_step, "_MIN_FEATURES", 2)
    job = train(submit({"model": {"type": "mlp"}}))
    monkeypatch.undo()
    middle = api.list(job, "checkpoints")[1]["id"]
    with service.database.write() as session:
        row = session.get(Checkpoint, middle)
        row.manifest = row.manifest | {"step": stored_as}
    restored = train(api.restore(job, checkpoint_id=middle))
    last = manifests(api, service, restored)[12]
    assert (last.step, last.base_iterations, last.digest) == ("distinct", 4, digests(api, job)[12])
    is_told = "step, from mlp to distinct. Last bits" in str(api.list(restored, "events"))
    assert is_told == (stored_as == "mlp")
