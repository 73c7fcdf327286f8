from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

import rowwise
from rowwise.settings.optimizers import YogiSettings
from rowwise_tasks.spec.job import Schedule, Tpu
from rowwise_tasks.training import selftest
from rowwise_tasks.training.model.schedule import ScheduledRate
from rowwise_tasks.training.runtimes.tensorflow import strategies
from rowwise_tasks.training.runtimes.tensorflow.devices import Replicas
from rowwise_tasks.training.runtimes.tensorflow.replicas import ReplicatedLearner
from rowwise_tasks.training.runtimes.tensorflow.sparsecore import inputs as sparsecore_inputs
from rowwise_tasks.training.runtimes.tensorflow.sparsecore.learner import SparseCoreLearner
from rowwise_tasks.training.runtimes.tensorflow.sparsecore.partitions import Limits
from rowwise_tasks.training.runtimes.tensorflow.sparsecore.tables import feature_configs
from tests.tasks.training import kit
from tests.tasks.training.runtimes.tensorflow import fake_tpu

pytestmark = pytest.mark.long

ADAGRAD = rowwise.AdagradParameters(0.1, 1e-3)
ADAM = rowwise.AdamParameters(0.01, 0.8, 0.9, 0.01, sum_inside_sqrt=False)
FTRL = rowwise.FtrlParameters(0.1, -0.4, 0.2, 0.001, 0.1, beta=0.5)
PIPELINED = Tpu(pipeline_execution_with_tensor_core=True)
TPU = {"accelerator": "tpu"}


def on_sparsecore(architecture, layout, strategy, settings, sample):
    initial = kit.initial_weights(architecture)
    return SparseCoreLearner(
        architecture, layout, initial, Replicas(strategy, "tpu"), settings, sample
    )


def ops_of(function):
    graph = function.graph.as_graph_def()
    return [*graph.node, *(node for inner in graph.library.function for node in inner.node_def)]


@pytest.fixture
def emulated(monkeypatch):
    fake_tpu.emulate(monkeypatch)
    monkeypatch.setattr(strategies, "tpu_strategy", fake_tpu.Emulated)
    return fake_tpu.Emulated()


def test_our_own_step_traces_into_a_tpu_program_with_fixed_shapes():
    layout, batch = kit.layout_for(kit.MLP, YogiSettings(lazy=True)), next(kit.batches([33], 33))
    initial, strategy = kit.initial_weights(kit.MLP), fake_tpu.strategy()
    step = ReplicatedLearner(kit.MLP, layout, initial, Replicas(strategy, "tpu"), "mixed_bfloat16")
    parts = step.divide(batch)
    traced = step.on_replicas.get_concrete_function(parts, is_training=True)
    ops = Counter(node.op for node in ops_of(traced))
    assert ops["TPUReplicateMetadata"] == 1 and ops["CrossReplicaSum"] and not ops["Unique"]
    assert ops["ResourceScatterUpdate"] == 6  # Two stacks, each with two slots.
    for op in traced.graph.get_operations():
        assert op.type != "ResourceScatterUpdate" or op.inputs[2].shape.is_fully_defined()


@pytest.mark.parametrize(("settings", "batches"), [(ADAM, kit.batches), (FTRL, kit.bag_batches)])
def test_the_sparsecore_step_traces_with_every_setting_in_its_ops(settings, batches):
    tpu = PIPELINED.model_copy(update={"max_ids_per_partition": 77})
    layout, steps = kit.layout_for(kit.MLP, settings), list(batches([33], 33))
    learner = on_sparsecore(kit.MLP, layout, fake_tpu.strategy(), tpu, steps)
    learner.submit(steps[0])
    with pytest.raises(tf.errors.OpError, match="TPU"):  # Only running it is impossible.
        learner.drain()
    ops = ops_of(learner.loop.get_concrete_function())
    updates = [node for node in ops if node.op.startswith("XlaSparseDenseMatmulGrad")]
    assert len(updates) == len(learner.variables.stacks) == 2
    expected = {"beta1": 0.8, "beta2": 0.9, "epsilon": 0.01}
    if settings is FTRL:
        expected = {"learning_rate_power": -0.4, "beta": 0.5, "l2_regularization_strength": 0.1}
    for node in updates:
        limits = learner.limits[int(node.attr["table_name"].s[-1:])]
        assert {name: node.attr[name].f for name in expected} == pytest.approx(expected)
        assert node.attr["max_ids_per_sparse_core"].i == 77
        assert node.attr["max_unique_ids_per_sparse_core"].i == limits.unique_ids
        assert node.attr["_embedding_pipelining"].s == b"backward"


def test_keras_rs_reads_back_the_tables_that_we_lay_out_on_the_cores(emulated):
    layout, steps = kit.layout_for(kit.MLP, ADAGRAD), list(kit.batches([8], 8))
    learner = on_sparsecore(kit.MLP, layout, emulated, Tpu(), steps)
    learner.submit(steps[0])
    kit.saved(learner)
    with emulated.scope():
        theirs = learner.tables.layer.get_embedding_tables()
    for name, ours in zip(sorted(theirs), learner.variables.tables, strict=True):
        np.testing.assert_array_equal(theirs[name], ours.numpy())


def test_tensorflows_own_lookup_of_our_inputs_gives_our_scores():
    batch, learner = next(kit.bag_batches([12], 12)), kit.learner_for(kit.MLP, ADAGRAD, "xla")
    objective, host = learner.step._computation.objective, learner.variables
    ids = [sparsecore_inputs.ids_of(batch, reader, 4) for reader in objective.readers]
    inputs = tf.nest.map_structure(tf.constant, sparsecore_inputs.arrange([(batch, ids)], 1, 4))
    rows, weights, numeric, *_ = sparsecore_inputs.of_replica(inputs, 0, 0)
    configs = list(feature_configs(host, [len(each.lengths) for each in ids], None).values())
    tables = {c.table: table.value for c, table in zip(configs, host.tables, strict=True)}
    sums = tf.tpu.experimental.embedding.serving_embedding_lookup(rows, weights, tables, configs)
    looked_up = [tf.reshape(x, (12, -1, x.shape[1])) for x in sums]
    scores = objective.scores(host.dense, looked_up, numeric)
    np.testing.assert_allclose(scores, learner.score(batch), atol=1e-6)


@pytest.mark.parametrize(
    ("architecture", "settings", "tpu", "batches"),
    [(kit.FACTORIZATION, ADAM, Tpu(), kit.batches), (kit.MLP, FTRL, PIPELINED, kit.bag_batches)],
)
def test_emulated_cores_train_as_one_cpu_and_outgrow_their_limits(
    emulated, architecture, settings, tpu, batches
):
    rate = ScheduledRate(settings.learning_rate, Schedule(type="linear", warmup_steps=2), 5)
    layout = replace(kit.layout_for(architecture, settings), rates={"all": rate})
    learner = on_sparsecore(architecture, layout, emulated, tpu, batches([4], 4))
    estimated = list(learner.limits)
    kit.assert_trains_as_one_cpu(learner, architecture, layout, batches([66, 66, 1], 66))
    assert learner.limits != estimated


@given(st.lists(st.lists(st.integers(0, 20), max_size=5), min_size=8, max_size=8))
def test_the_limits_are_those_of_the_fullest_partition(bags):
    sent = [(bag // 2, row % 4, row) for bag, rows in enumerate(bags) for row in set(rows)]
    most = [max(Counter(x[:2] for x in each).values(), default=1) for each in (sent, set(sent))]
    rows, lengths = np.int32([row for bag in bags for row in bag]), np.array(list(map(len, bags)))
    assert Limits.needed(rows, lengths, 4) == (*most, max(1, *lengths))


def test_a_job_moves_between_sparsecore_and_a_cpu(api, train, emulated):
    placed = TPU | {"embedding": {"placement": "sparsecore", "tpu": {"num_tensor_cores": 2}}}
    whole, first = train(api.submit()), train(api.submit({"training": {"epochs": 1}}))
    second = train(api.restore(first, overrides=placed | {"training": {"epochs": 2}}))
    assert any("2 × TPU, with SparseCore" in e["message"] for e in api.list(second, "events"))
    back = {"accelerator": None, "embedding": {"placement": None, "tpu": None}}
    third = train(api.restore(second, overrides=back | {"training": {"epochs": 3}}))
    assert third["optimizers"] == whole["optimizers"]
    assert third["metrics"] == pytest.approx(whole["metrics"], abs=1e-5)


def test_settings_that_the_workers_tpu_cannot_meet_fail_the_job(api, train, emulated, monkeypatch):
    def error(**embedding):
        return train(api.submit(TPU, {"embedding": embedding}))["error"]

    assert "num_hosts is 2, and this worker's TPU has 1" in error(tpu={"num_hosts": 2})
    assert "needs embedding.tpu.max_ids_per_partition" in error(tpu={"max_ids_per_partition": 2})
    monkeypatch.setattr(strategies, "tpu_strategy", lambda: fake_tpu.Emulated(has_sparsecore=False))
    assert "has no SparseCore" in error(placement="sparsecore")


def test_the_doctors_trial_passes_on_an_emulated_tpu(emulated):
    found = selftest.examine("tpu").values()
    assert [len(each["rules"]) for each in found] == [11, 4]
    assert max(max(each["products"], *each["rules"].values()) for each in found) < 1e-5
