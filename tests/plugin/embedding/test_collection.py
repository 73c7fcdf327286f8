import keras
import numpy as np
import pytest
from keras import ops

from rowwise import CompositeOptimizer, EmbeddingCollection, FeatureConfig, TableConfig
from tests.plugin import kit
from tests.plugin.kit import BACKEND, OPTIMIZERS, assert_close, compiled, gradients, value

ROWS = np.arange(10, dtype="f").reshape(5, 2)
BAGS = np.int32([[0, 3], [-1, -1], [4, -1]])
WEIGHTS = np.float32([[1, 2], [9, 9], [0.5, 9]])
COMBINED = {
    combiner: [(ROWS[0] + 2 * ROWS[3]) / first, [0, 0], 0.5 * ROWS[4] / last]
    for combiner, first, last in [("sum", 1, 1), ("mean", 3, 0.5), ("sqrtn", 5**0.5, 0.5)]
}


def layer(combiner="mean", length=0):
    made = EmbeddingCollection([FeatureConfig("f", TableConfig("t", 5, 2, combiner), length)])
    made.build()
    made.set_weights([ROWS])
    return made


def sparse_form(x):
    places = np.argwhere(BAGS >= 0)
    if BACKEND == "tensorflow":
        return kit.tf.SparseTensor(places, x[BAGS >= 0], BAGS.shape)
    if BACKEND == "jax":
        return kit.BCOO((x[BAGS >= 0], places), shape=BAGS.shape)
    return kit.torch.sparse_coo_tensor(places.T, x[BAGS >= 0], BAGS.shape, check_invariants=True)


def test_features_share_a_table_that_starts_at_one_over_root_width():
    table = TableConfig("items", 2000, 16)
    collection = EmbeddingCollection([FeatureConfig(n, table) for n in "ab"], name="all")
    out = collection({"a": np.array([3, 4]), "b": np.uint8([[5], [255]])})
    (variable,) = collection.weights
    assert variable.path == "all/items/embeddings"
    assert value(variable).std() == pytest.approx(0.88 / 4, rel=0.02)  # Cut at 2σ, 0.88σ is left.
    assert_close([out["a"], out["b"]], [value(variable)[[3, 4]], value(variable)[[5, 255]]])


@pytest.mark.parametrize("form", [np.asarray, sparse_form])
@pytest.mark.parametrize("combiner", COMBINED)
def test_weighted_bags_are_combined(form, combiner):
    out = layer(combiner)({"f": form(BAGS)}, weights={"f": form(WEIGHTS)})["f"]
    assert_close([out], [COMBINED[combiner]], atol=1e-6)


def test_weights_that_sum_to_zero_give_zeros():
    assert_close([layer()({"f": BAGS[:1]}, weights={"f": np.float32([[1, -1]])})["f"]], [0])


@pytest.mark.parametrize("length", [1, 3])
def test_a_sequence_is_cut_or_padded(length):
    expected = np.zeros((3, 3, 2))
    expected[0, :2], expected[2, 0] = ROWS[[0, 3]], ROWS[4]
    assert_close([layer(length=length)({"f": BAGS})["f"]], [expected[:, :length]])


def test_padding_makes_no_row_seem_looked_up():
    collection = layer()
    ids = ops.convert_to_tensor(np.int32([[1, -1], [3, -1]]))
    grads = gradients(lambda: ops.sum(collection({"f": ids})["f"]), collection.weights)
    OPTIMIZERS["sgd"]().apply(grads, collection.weights)
    assert (value(collection.weights[0]) != ROWS).any(1).tolist() == [
        False,
        True,
        False,
        True,
        False,
    ]


@pytest.mark.parametrize("wrong", [5, -2])
def test_an_id_out_of_range_is_never_read_as_another_row(wrong):
    ids, collection = np.int32([0, wrong]), layer()
    for given in (ids, ops.convert_to_tensor(ids)):
        with pytest.raises(ValueError, match=f"'f' takes ids from 0 to 4, not {wrong}"):
            collection({"f": given})
    out = keras.Variable(np.zeros((2, 2), "f"))
    read = compiled(lambda x: out.assign(collection({"f": x})["f"]), [out])
    if BACKEND == "torch":  # Its compiler leaves the layer alone, so the layer can still raise.
        with pytest.raises(ValueError, match=f"not {wrong}"):
            read(ops.convert_to_tensor(ids))
    else:
        read(ops.convert_to_tensor(ids))
        np.testing.assert_array_equal(value(out), [ROWS[0], [np.nan, np.nan]])


def test_features_that_are_checked_together_keep_their_own_limits():
    features = [FeatureConfig(n, TableConfig(n, rows, 2)) for n, rows in (("a", 9), ("b", 5))]
    ids = ops.convert_to_tensor(np.int32([0, 7]))
    with pytest.raises(ValueError, match="'b' takes ids from 0 to 4, not 7"):
        EmbeddingCollection(features)({"a": ids, "b": ids})


def test_an_id_past_32_bits_does_not_wrap_into_range():
    with pytest.raises(ValueError, match="not 4294967297"):
        layer()({"f": np.int64([2**32 + 1])})


def test_ids_past_the_digits_of_a_float_stay_exact_in_mixed_precision():
    last = 2**24 + 1
    table = TableConfig("t", last + 1, 1, initializer="zeros")
    ids = {"f": keras.Input((), dtype="int64", name="f")}
    model = keras.Model(
        ids, EmbeddingCollection([FeatureConfig("f", table)], dtype="mixed_float16")(ids)["f"]
    )
    model.compile(OPTIMIZERS["sgd"](), "mse")
    model.fit({"f": np.array([last])}, np.ones((1, 1)), verbose=0)
    assert np.flatnonzero(value(model.weights[0])).tolist() == [last]


def test_a_subclassed_model_is_saved_and_loaded_with_all_its_layers(tmp_path):
    class Model(keras.Model):
        def __init__(self, **kwargs):
            super().__init__(**kwargs)
            self.embed = EmbeddingCollection([FeatureConfig("f", TableConfig("t", 5, 1))])
            self.head = keras.layers.Dense(1)

        def call(self, inputs):
            return self.head(self.embed(inputs)["f"])

    model, x = Model(), {"f": np.array([1, 2])}
    model.compile(CompositeOptimizer([(OPTIMIZERS["yogi"](), lambda: model.weights[:3])]), "mse")
    model.fit(x, np.array([3.0, 4.0]), verbose=0)
    model.save(tmp_path / "m.keras")
    copy = keras.saving.load_model(tmp_path / "m.keras", {"Model": Model})
    assert_close(kit.state(copy), kit.state(model))


def test_saved_tables_are_found_by_name(tmp_path):
    def model(names):
        ids = {name: keras.Input((), dtype="int32", name=name) for name in names}
        embed = EmbeddingCollection([FeatureConfig(n, TableConfig(f"t-{n}", 5, 2)) for n in names])
        return keras.Model(ids, embed(ids)), embed

    (saved, first), (loaded, second) = model("ab"), model("ba")
    saved.save_weights(tmp_path / "m.weights.h5")
    loaded.load_weights(tmp_path / "m.weights.h5")
    assert_close([second.get_table("t-a")], [first.get_table("t-a")])


def test_float_ids_serve_only_while_they_are_exact():
    assert_close([layer()({"f": np.float32([1, 4])})["f"]], [ROWS[[1, 4]]])
    for wrong in (1.5, 2.0**24):
        with pytest.raises(ValueError, match=r"whole numbers below 2\^24"):
            layer()({"f": np.float32([wrong])})


def test_the_config_keeps_the_initializer():
    table = TableConfig("t", 5, 2, "sum", keras.initializers.Constant(3.0))
    config = EmbeddingCollection([FeatureConfig("f", table)]).get_config()
    assert_close([EmbeddingCollection.from_config(config)({"f": np.array([[0, 1]])})["f"]], [6])


def test_mistakes_are_named():
    with pytest.raises(ValueError, match="Two different tables are named 't'"):
        EmbeddingCollection([FeatureConfig(n, TableConfig("t", 5, len(n))) for n in ("a", "bb")])
    with pytest.raises(ValueError, match=r"ids for \['f'\]; got \['g'\]"):
        layer()({"g": np.array([1])})
    with pytest.raises(ValueError, match="one weight for each id"):
        layer()({"f": BAGS}, weights={"f": WEIGHTS[:, 0]})
