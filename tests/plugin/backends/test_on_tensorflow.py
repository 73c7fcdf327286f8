import subprocess
import sys

import keras
import numpy as np
import pytest
import tensorflow as tf

import rowwise
from tests.plugin.embedding.test_collection import BAGS, COMBINED, WEIGHTS, layer
from tests.plugin.kit import OPTIMIZERS, Recommender, X, assert_close, sparse, state, table, value


@pytest.mark.parametrize("make", OPTIMIZERS.values(), ids=OPTIMIZERS)
@pytest.mark.parametrize("dtype", [tf.float16, tf.float64])
def test_raw_variables_of_any_float_type_train_in_a_graph(make, dtype):
    results = []
    for kind in (dtype, tf.float32):
        rows, scalar, optimizer = (
            tf.Variable(tf.ones((3, 2), kind)),
            tf.Variable(1, dtype=kind),
            make(),
        )
        grads = [tf.IndexedSlices(tf.ones((2, 2), kind) / 8, tf.constant([1, 1])), scalar / 4]
        tf.function(optimizer.apply_gradients)(list(zip(grads, [rows, scalar], strict=True)))
        results.append([rows, scalar])
    assert_close(*results, atol=2e-3)
    assert (value(rows) < 1).tolist() == [[False] * 2, [True] * 2, [False] * 2]


@pytest.mark.parametrize("make", [rowwise.Yogi, keras.optimizers.Adam])
@pytest.mark.parametrize("claimed", [None, [1, 1]])
def test_a_wrong_or_missing_dense_shape_is_not_trusted(make, claimed):
    results = []
    for shape in (claimed, [3, 2]):
        results.append(variable := tf.Variable(tf.ones((3, 2))))
        gradient = tf.IndexedSlices(
            tf.ones((2, 2)), tf.constant([2, 2]), shape and tf.constant(shape)
        )
        rowwise.CompositeOptimizer([(make(clipnorm=1.0), variable)]).apply([gradient], [variable])
    assert_close(results[:1], results[1:])


@pytest.mark.parametrize("name", ["adagrad", "yogi", "sm3"])
def test_a_large_tables_compiled_update_equals_the_eager_one(name):
    rng, shape, results = np.random.default_rng(0), (2**17, 2), []
    # Row 0 stands in for the padding as rows are read, and must not count as looked up.
    steps = [rng.integers(1, 50, count) for count in (300, 0, 5)] + [[0, shape[0] - 1]]
    steps = [(tf.constant(rng.normal(size=(len(x), 2)), "float32"), np.int32(x)) for x in steps]
    for is_graph in (True, False):
        variable, optimizer = table("embeddings", np.ones(shape)), OPTIMIZERS[name](clipnorm=9.0)
        optimizer.build([variable])

        def apply(rows, ids):
            optimizer.apply([tf.IndexedSlices(rows, ids)], [variable])  # noqa: B023

        specs = tf.TensorSpec((None, 2)), tf.TensorSpec([None], "int32")
        graph = tf.function(apply, specs)
        for step in steps:
            (graph if is_graph else apply)(*step)
        results.append([value(x) for x in (variable, *optimizer.variables)])
    assert_close(*results, atol=1e-5)
    assert "_XlaMustCompile" in str(graph.get_concrete_function().graph.as_graph_def())
    with pytest.raises(tf.errors.InvalidArgumentError, match=str(shape[0])):
        graph(tf.ones((1, 2)), [shape[0]])


def test_float64_keeps_its_digits():
    variable = tf.Variable([1.0], dtype=tf.float64)
    optimizer = rowwise.SparseOptimizer(rowwise.ProximalAdagradParameters(0.5, 0.1, 0.1, 0.1))
    optimizer.apply([tf.constant([0.3], tf.float64)], [variable])
    rate = 0.5 / 0.19**0.5
    assert value(variable)[0] == pytest.approx((1 - rate * 0.4) / (1 + rate * 0.1), abs=1e-14)


def test_raw_variables_that_share_a_name_keep_their_own_slots(tmp_path):
    def make():
        a, b, c = (tf.Variable([1.0]) for _ in range(3))
        pairs = [(keras.optimizers.Adam(), lambda: [a, b]), (rowwise.Yogi(), lambda: [c])]
        return [a, b, c], rowwise.CompositeOptimizer(pairs)

    (variables, optimizer), (others, loaded) = make(), make()
    optimizer.apply_gradients(zip(tf.constant([[1.0], [2.0], [3.0]]), variables, strict=True))
    tf.train.Checkpoint(o=loaded).read(tf.train.Checkpoint(o=optimizer).write(tmp_path / "c"))
    loaded.build(others)
    slots = [
        loaded.get_slot(*pair) for pair in zip(others, ["momentum", "momentum", "m"], strict=True)
    ]
    assert_close(slots, [0.1, 0.2, 0.3], atol=1e-6)


def checkpoint_of(made, optimizer=None):
    return tf.train.Checkpoint(model=made.model, optimizer=optimizer or made.optimizer)


@pytest.mark.filterwarnings("error:These saved slots")
@pytest.mark.parametrize("kind", ["composite", "alone"])
@pytest.mark.parametrize("is_built", [False, True])
def test_a_checkpoint_brings_back_every_slot_and_count(kind, is_built, tmp_path):
    made, copy = (Recommender().compile(rowwise.Yogi() if kind == "alone" else None) for _ in "ab")
    path = tf.train.CheckpointManager(checkpoint_of(made.fit(epochs=2)), tmp_path, 1).save()
    if is_built:
        copy.optimizer.build(copy.model.trainable_variables)
    checkpoint_of(copy).restore(path).assert_consumed()
    assert int(copy.optimizer.iterations) == 8
    assert_close(state(copy.fit().model), state(made.fit().model))


def test_a_new_composite_with_another_layout_reads_a_checkpoint(tmp_path):
    made = Recommender().compile().fit(epochs=2)
    path = checkpoint_of(made).write(tmp_path / "c")
    adagrad = rowwise.SparseOptimizer(rowwise.AdagradParameters(0.1))
    rest = lambda: [*made.hidden.weights, *made.head.weights]  # noqa: E731
    new = rowwise.CompositeOptimizer([(keras.optimizers.SGD(), rest), (adagrad, "*/embeddings")])
    checkpoint_of(made, new).read(path).assert_consumed()
    assert int(new.iterations) == 8

    with pytest.warns(UserWarning, match=r"dropped: Yogi's v of .*Adam's velocity of .*/bias\."):
        new.build(made.model.trainable_variables)
    users = made.users.weights[0]
    assert_close(*([each.get_slot(users, "accumulator")] for each in (new, made.optimizer)))
    assert [int(child.iterations) for child in new.optimizers] == [0, 8]


@pytest.mark.long
def test_a_checkpoint_is_read_in_a_new_process_and_exports_need_no_rowwise(tmp_path):
    made = Recommender().compile().fit()
    checkpoint_of(made).write(tmp_path / "c")
    made.model.export(tmp_path / "exported", verbose=False)
    tf.saved_model.save(made.model, tmp_path / "saved")
    script = """
import sys, numpy as np, tensorflow as tf
folder = sys.argv[1]
tf.saved_model.load(f"{folder}/saved")
exported = tf.saved_model.load(f"{folder}/exported")
served = exported.serve({"user": [1], "item": [2]})
assert "rowwise" not in sys.modules
from tests.plugin.kit import Recommender, state
made = Recommender().compile()
tf.train.Checkpoint(model=made.model, optimizer=made.optimizer).read(f"{folder}/c").expect_partial()
np.savez(f"{folder}/state.npz", served, *state(made.fit().model))
"""
    subprocess.run([sys.executable, "-c", script, tmp_path], check=True)
    served = made.model({"user": np.int32([1]), "item": np.int32([2])})
    expected = [served, *state(made.fit().model)]
    assert_close(list(np.load(tmp_path / "state.npz").values()), expected, atol=1e-6)


def test_clipping_and_loss_scaling_keep_a_gradient_sparse():
    variable = keras.Variable(np.ones((3, 1), "f"))
    decaying = rowwise.StochasticGradientDescentParameters(1.0, weight_decay_factor=0.5)
    inner = rowwise.SparseOptimizer(decaying, global_clipnorm=1.0)
    keras.optimizers.LossScaleOptimizer(inner, 2.0).apply(
        [sparse([[0], [8]], [0, 1], (3, 1))], [variable]
    )
    # Only a sparse gradient can say that row 0 was looked up.
    assert value(variable)[:, 0].tolist() == [0.5, -0.5, 1]


@pytest.mark.parametrize("combiner", COMBINED)
def test_ragged_bags_are_combined_in_a_graph(combiner):
    ids = tf.RaggedTensor.from_tensor(BAGS, padding=-1)
    weights = tf.RaggedTensor.from_tensor(WEIGHTS, ids.row_lengths())
    out = tf.function(layer(combiner))({"f": ids}, weights={"f": weights})
    assert_close([out["f"]], [COMBINED[combiner]], atol=1e-6)


@pytest.mark.parametrize("form", ["ragged", "sparse"])
def test_a_functional_model_fits_on_bags_of_any_length(form):
    ids = {"f": keras.Input((None,), dtype="int32", name="f", **{form: True})}
    model = keras.Model(ids, layer()(ids)["f"])
    model.compile(OPTIMIZERS["adam"](), "mse")
    bags = tf.ragged.constant([[1, 3], [], [4], [], []])
    x = {"f": bags if form == "ragged" else bags.to_sparse()}
    before = value(model.weights[0])
    model.fit(tf.data.Dataset.from_tensor_slices((x, -np.ones((5, 2)))).batch(3), verbose=0)
    assert (value(model.weights[0]) != before).all(1).tolist() == [False, True, False, True, True]


@pytest.mark.parametrize("wrong", [5, 2**32 + 1])
def test_a_graph_raises_on_an_id_out_of_range(wrong):
    with pytest.raises(tf.errors.InvalidArgumentError, match=f"(?s)from 0 to 4.*{wrong}"):
        tf.function(layer())({"f": tf.constant([0, wrong], tf.int64)})


def test_the_layers_gradient_is_sparse():
    made = Recommender()
    with tf.GradientTape() as tape:
        out = made.users({"user": X["user"]})["user"]
    assert isinstance(tape.gradient(out, made.users.weights[0]), tf.IndexedSlices)
