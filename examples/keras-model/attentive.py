"""A Keras model for a Rowwise job: attention over each sequence, then a normalized MLP.

Train it with `rowwise train SPEC --builder attentive.py`. To use it with a shared service, install
this folder there and set the spec's model to `{"type": "keras", "builder": "attentive"}`.
"""

from collections.abc import Sequence
from typing import Any

import keras
from keras import layers, ops


def build(
    inputs: dict[str, Any], labels: Sequence[str], units: int = 64, dropout: float = 0.1
) -> keras.Model:
    """Return a model that gives a score for each label. The spec's `options` may set the rest."""
    vectors = list(inputs["numbers"].values())
    for index, (column, x) in enumerate(inputs["embeddings"].items()):
        if column in inputs["masks"]:  # A sequence, of shape (batch, length, width).
            logits = layers.Dense(1, use_bias=False, name=f"attention_{index}")(x)
            mask = ops.expand_dims(inputs["masks"][column], -1)
            x = ops.sum(x * ops.softmax(ops.where(mask, logits, -1e9), axis=1), axis=1)
        vectors.append(x)
    x = layers.Dense(units, use_bias=False, name="hidden")(ops.concatenate(vectors, axis=1))
    x = layers.BatchNormalization(momentum=0.9, name="norm")(x)
    x = layers.Dropout(dropout)(ops.relu(x))
    return keras.Model(inputs, layers.Dense(len(labels), name="output")(x))
