import re
from dataclasses import replace

import jax
import numpy as np
import pytest

import rowwise
from rowwise.families.architecture import TableShape
from rowwise.families.dlrm import Dlrm
from rowwise.settings.optimizers import SM3Settings, YogiSettings
from rowwise.settings.stock import Adam, Lamb, ScheduleFreeAdamW
from rowwise_tasks.training.runtime_api.active import runtime
from rowwise_tasks.training.runtimes.jax import runtime as on_jax
from rowwise_tasks.training.runtimes.jax.devices import Mesh
from rowwise_tasks.training.step.device_lookups import DeviceLookups
from rowwise_tasks.training.step.learner import Learner
from tests.tasks.training import kit

ADAGRAD = rowwise.AdagradParameters(0.1, 1e-3)
EAGER = rowwise.AdamParameters(0.01, lazy_adam=False)
LARGE = replace(kit.MLP, tables=kit.MLP.tables | {"b": TableShape(400_001, 3)})
TABLE_BYTES = 4 * 3 * 400_001


def sharded(workers):
    return {"distribution": {"strategy": "sharded", "workers": workers}}


def arguments_of(learner, batch):
    """Those of the compiled loop, for a window of four steps."""
    readers = learner.step._computation.objective.readers
    ids = DeviceLookups(learner.variables, readers).prepare(batch)
    window = [np.stack([x] * 4) for x in (*batch.by_example, *ids)]
    return [variable.value for variable in learner.loop.variables], window, 0, 4


@pytest.mark.parametrize(
    ("settings", "batches"),
    [
        (ADAGRAD, kit.batches),
        (SM3Settings(clipnorm=0.1), kit.bag_batches),
        (YogiSettings(), kit.batches),
        (ScheduleFreeAdamW(), kit.batches),
    ],
)
def test_no_device_ever_holds_a_whole_sharded_table(settings, batches, monkeypatch):
    programs, compile_ = [], jax._src.compiler.compile_or_get_cached

    def recorded(*arguments, **options):
        programs.append(program := compile_(*arguments, **options))
        return program

    monkeypatch.setattr(jax._src.compiler, "compile_or_get_cached", recorded)
    monkeypatch.setattr("rowwise_tasks.training.model.parts._SLICE_BYTES", 30_000)
    monkeypatch.setattr("rowwise.families.initial_weights._BLOCK", 30_000)
    learner = kit.learner_on(sharded(4)["distribution"], LARGE, kit.layout_for(LARGE, settings))
    batch = next(batches([33], 33))
    learner.train(batch), learner.score(batch), learner.changed_rows(), kit.saved(learner)
    # Each program is that of one device, and no array in it has many more rows than a quarter.
    texts = [module.to_string() for program in programs for module in program.hlo_modules()]
    longest = max(int(size) for text in texts for size in re.findall(r"[fs]32\[(\d+)", text))
    assert 100_000 < longest < 100_010


@pytest.mark.parametrize("settings", [Lamb(learning_rate=0.01), rowwise.FtrlParameters(0.1)])
def test_the_rows_that_pad_a_sharded_stack_change_nothing(settings):
    layout, devices = kit.layout_for(kit.MLP, settings), Mesh("cpu", jax.devices()[:3], True)
    devices.scatters_in_order = False  # As on GPUs.
    learner = Learner(kit.MLP, layout, kit.initial_weights(kit.MLP), devices)
    kit.assert_trains_as_one_cpu(learner, kit.MLP, layout, kit.bag_batches([33, 20], 33))


def test_a_sharded_job_is_restored_exactly_or_on_another_number_of_devices(api, train):
    often = {"training": {"checkpoint_every_steps": 7, "keep_checkpoints": 9}}
    job = train(api.submit(often, sharded(4)))
    assert job["device"] == "4 × CPU, sharded"
    early = api.list(job, "checkpoints")[0]["id"]
    assert api.outcome(train(api.restore(job, checkpoint_id=early))) == api.outcome(job)
    for change in (sharded(3), {"distribution": None}):
        restored = train(api.restore(job, checkpoint_id=early, overrides=change))
        assert restored["metrics"] == pytest.approx(job["metrics"], abs=1e-5)
    assert "asks for 5 shards" in train(api.submit(sharded(5)))["error"]


def test_a_tpu_job_trains_on_all_its_cores_with_no_sparsecore(api, train, monkeypatch):
    alone, tpu = train(api.submit()), {"accelerator": "tpu"}
    monkeypatch.setattr(on_jax, "find_devices", lambda _: jax.devices())
    job = train(api.submit(tpu, {"embedding": {"tpu": {"max_ids_per_partition": 9}}}))
    assert job["device"].startswith("4 × TPU")
    assert job["metrics"] == pytest.approx(alone["metrics"], abs=1e-5)
    assert "max_ids_per_partition has no effect" in str(api.list(job, "events"))
    error = train(api.submit(tpu, {"embedding": {"tpu": {"num_tensor_cores": 8}}}))["error"]
    assert "num_tensor_cores is 8, and this worker's TPU has 4" in error


@pytest.mark.parametrize(
    ("patch", "command"),
    [
        ({"distribution": {"strategy": "parameter_server"}}, 'pip install ".[service]"'),
        ({"accelerator": "tpu", "embedding": {"placement": "sparsecore"}}, 'pip install ".[tpu]"'),
    ],
)
def test_a_job_that_needs_tensorflow_says_what_to_install(api, train, patch, command):
    job = train(api.submit(patch))
    assert job["status"] == "failed" and "needs TensorFlow" in job["error"]
    assert job["error"].endswith(command)
    assert "need TensorFlow" in api.call("GET", f"/v1/jobs/{job['id']}/tpu-config", 409)["detail"]


def lowered(platform, learner, batch, is_tensorfloat32=False):
    with runtime.tensorfloat32(is_tensorfloat32):
        export = jax.export.export(learner.loop.jitted, platforms=[platform])
        return export(*arguments_of(learner, batch)).mlir_module()


def learner_on(accelerator, architecture=kit.MLP, settings=ADAGRAD, count=1, **options):
    devices = Mesh(accelerator, jax.devices()[:count], is_sharded=count > 1)
    return kit.learner_for(architecture, settings, devices=devices, **options)


@pytest.mark.parametrize("batches", [kit.batches, kit.bag_batches])
@pytest.mark.parametrize(
    ("count", "settings"), [(1, ADAGRAD), (4, ADAGRAD), (1, Adam()), (1, EAGER)]
)
def test_the_step_lowers_for_cuda_with_no_sort_and_no_float_added_in_any_order(
    batches, count, settings
):
    learner = learner_on("gpu", settings=settings, count=count)
    program = lowered("cuda", learner, next(batches([33], 33)))
    scatters = re.findall(
        r'"stablehlo.scatter".*?(unique_indices = true)?}> \(.*?: tensor<(\w+)>', program, re.S
    )
    assert {kind for is_unique, kind in scatters if not is_unique} == {"i32", "i64"}
    assert any(is_unique and kind == "f32" for is_unique, kind in scatters)
    assert "stablehlo.while" in program and "stablehlo.sort" not in program


@pytest.mark.parametrize("batches", [kit.batches, kit.bag_batches])
@pytest.mark.parametrize(("count", "settings"), [(1, Adam()), (4, ADAGRAD)])
def test_the_step_lowers_for_a_tpu_with_no_64_bit_tensor(batches, count, settings):
    dlrm = replace(kit.FACTORIZATION, family=Dlrm())
    learner = learner_on("tpu", dlrm, settings, count, precision="mixed_bfloat16")
    program = lowered("tpu", learner, next(batches([32], 32)))
    assert "xbf16>" in program and not re.search(r"tensor<(\d+x)+[if]64>", program)


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_products_are_float32_unless_tensorfloat32_is_asked_for(platform):
    learner, batch = learner_on("gpu"), next(kit.batches([33], 33))
    for is_allowed, expected in ((False, "HIGHEST"), (True, "HIGH")):
        lines = lowered(platform, learner, batch, is_allowed).splitlines()
        products = [line for line in lines if "stablehlo.dot_general" in line]
        assert products and all(f"precision = [{expected}, {expected}]" in x for x in products)


def test_a_step_and_a_snapshot_leave_each_table_where_it_is():
    """Otherwise each step would copy it."""
    learner, batch = kit.learner_for(LARGE, ADAGRAD), next(kit.batches([33], 33))
    tables = learner.variables.tables
    before = [table.value.unsafe_buffer_pointer() for table in tables]
    learner.train(batch), kit.saved(learner), learner.score(batch), learner.train(batch)
    assert [table.value.unsafe_buffer_pointer() for table in tables] == before
    program = learner.loop.jitted.lower(*arguments_of(learner, batch)).compile()
    assert program.memory_analysis().temp_size_in_bytes < TABLE_BYTES / 10
