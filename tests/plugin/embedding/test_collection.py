import keras
import numpy as np
import pytest
import tensorflow as tf

from rowwise import EmbeddingCollection, FeatureConfig, TableConfig

ROWS = np.arange(10, dtype="f").reshape(5, 2)
BAGS = tf.ragged.constant([[1, 3], [], [4]])
WEIGHTS = tf.ragged.constant([[1.0, 2.0], [], [0.5]])
FORMS = {
    "ragged": lambda x, padding: x,
    "sparse": lambda x, padding: x.to_sparse(),
    "dense": lambda x, padding: x.to_tensor(padding),
}


def layer(combiner="mean", length=0):
    made = EmbeddingCollection([FeatureConfig("f", TableConfig("t", 5, 2, combiner), length)])
    made.build()
    made.set_weights([ROWS])
    return made


def test_features_share_a_table_that_starts_at_one_over_root_width():
    table = TableConfig("items", 2000, 16)
    collection = EmbeddingCollection([FeatureConfig(n, table) for n in "ab"], name="all")
    out = collection({"a": np.array([3, 4]), "b": np.array([[3], [4]])})
    (variable,) = collection.weights
    assert variable.path == "all/items/embeddings"
    assert 0.45 < np.abs(variable.numpy()).max() <= 0.5
    np.testing.assert_array_equal(out["a"], variable.numpy()[[3, 4]])
    np.testing.assert_array_equal(out["b"], out["a"])


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
@pytest.mark.parametrize(
    ("combiner", "divisors"), [("sum", (1, 1)), ("mean", (3, 0.5)), ("sqrtn", (5**0.5, 0.5))]
)
def test_weighted_bags_are_combined(form, combiner, divisors):
    out = layer(combiner)({"f": form(BAGS, -1)}, weights={"f": form(WEIGHTS, 9.0)})["f"]
    expected = [(ROWS[1] + 2 * ROWS[3]) / divisors[0], [0, 0], 0.5 * ROWS[4] / divisors[1]]
    np.testing.assert_allclose(out, expected, rtol=1e-6)


@pytest.mark.parametrize("length", [1, 3])
def test_a_sequence_is_cut_or_padded(length):
    expected = np.zeros((3, 3, 2))
    expected[0, :2], expected[2, 0] = ROWS[[1, 3]], ROWS[4]
    np.testing.assert_array_equal(layer(length=length)({"f": BAGS})["f"], expected[:, :length])


def test_the_gradient_is_sparse_and_padding_adds_no_row_to_it():
    collection = layer()
    with tf.GradientTape() as tape:
        out = collection({"f": BAGS})["f"]
    (gradient,) = tape.gradient(out, collection.trainable_variables)
    assert set(gradient.indices.numpy()) == {1, 3, 4}


@pytest.mark.parametrize("wrong", [5, -2, 2**32 + 1])
def test_an_id_out_of_range_is_never_read_as_another_row(wrong):
    ids, collection = {"f": tf.constant([0, wrong], tf.int64)}, layer()
    for call in (collection, tf.function(collection)):
        with pytest.raises(tf.errors.InvalidArgumentError, match=f"(?s)from 0 to 4.*{wrong}"):
            call(ids)
    compiled = tf.function(collection, jit_compile=True)(ids)["f"].numpy()
    np.testing.assert_array_equal(compiled, [ROWS[0], [np.nan, np.nan]])


def test_works_in_a_subclassed_model():
    class Model(keras.Model):
        def __init__(self):
            super().__init__()
            self.embed = EmbeddingCollection([FeatureConfig("f", TableConfig("t", 5, 1))])

        def call(self, inputs):
            return self.embed(inputs)["f"]

    model = Model()
    model.compile(keras.optimizers.SGD(1.0), "mse")
    model.fit({"f": np.array([1, 2])}, np.array([3.0, 4.0]), verbose=0)
    np.testing.assert_allclose(model.predict({"f": np.array([1, 2])}, verbose=0), [[3], [4]], 1e-6)


def test_the_config_keeps_the_initializer():
    table = TableConfig("t", 5, 2, "sum", keras.initializers.Constant(3.0))
    config = EmbeddingCollection([FeatureConfig("f", table)]).get_config()
    copy = EmbeddingCollection.from_config(config)
    np.testing.assert_array_equal(copy({"f": np.array([[0, 1]])})["f"], [[6, 6]])


def test_mistakes_are_named():
    with pytest.raises(ValueError, match="Two different tables are named 't'"):
        EmbeddingCollection([FeatureConfig(n, TableConfig("t", 5, len(n))) for n in ("a", "bb")])
    with pytest.raises(ValueError, match=r"ids for \['f'\]; got \['g'\]"):
        layer()({"g": np.array([1])})
    with pytest.raises(ValueError, match="must be integers"):
        layer()({"f": np.array([1.5])})
