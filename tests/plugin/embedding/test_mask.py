"""The Keras mask of a sequence feature."""

import keras
import numpy as np
import pytest

from rowwise import EmbeddingCollection, FeatureConfig, TableConfig
from tests.plugin.kit import OPTIMIZERS, assert_close, value

TABLE = TableConfig("t", 5, 2, initializer="ones")
X = {"item": np.int32([1, 2]), "seen": np.int32([[0, -1, -1], [3, 4, -1]])}


def model_of(pool, **options):
    embed = EmbeddingCollection(
        [FeatureConfig("seen", TABLE, 4), FeatureConfig("item", TABLE)], **options
    )
    ids = {name: keras.Input(x.shape[1:], dtype="int32", name=name) for name, x in X.items()}
    rows = embed(ids)
    return keras.Model(ids, pool(rows["seen"]) * rows["item"])


@pytest.mark.parametrize(("mask", "expected"), [(True, [1, 1]), (False, [0.25, 0.5])])
def test_pooling_skips_padding_only_if_it_is_masked(mask, expected, tmp_path):
    model = model_of(keras.layers.GlobalAveragePooling1D(), mask_padding=mask)
    model.save(tmp_path / "m.keras")
    for each in (model, keras.saving.load_model(tmp_path / "m.keras")):
        assert each.predict(X, verbose=0)[:, 0].tolist() == expected


def test_attention_gives_padding_no_weight():
    embed = EmbeddingCollection([FeatureConfig("seen", TABLE, 4)], mask_padding=True)
    rows = embed({"seen": X["seen"]})["seen"]
    _, scores = keras.layers.MultiHeadAttention(1, 2)(rows, rows, return_attention_scores=True)
    assert_close([scores[:, 0, 0]], [[[1, 0, 0, 0], [0.5, 0.5, 0, 0]]], atol=1e-6)


def test_a_masked_model_trains_only_the_rows_that_it_read():
    model = model_of(keras.layers.GlobalAveragePooling1D(), mask_padding=True)
    model.compile(OPTIMIZERS["sgd"](), "mse")
    model.fit({name: x[:1] for name, x in X.items()}, np.zeros((1, 2)), verbose=0)
    assert np.flatnonzero(value(model.weights[0])[:, 0] != 1).tolist() == [0, 1]


def test_a_mask_with_no_sequence_is_refused():
    with pytest.raises(ValueError, match="no feature has a max_sequence_length"):
        EmbeddingCollection([FeatureConfig("item", TABLE)], mask_padding=True)
