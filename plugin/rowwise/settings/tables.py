"""Embedding tables, and the features that look rows up in them."""

import re
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from rowwise.settings.checks import Check, Settings, one_of, whole

Combiner = Literal["sum", "mean", "sqrtn"]

_SCOPE_NAME = Check(
    "letters, digits, '_' and '-', starting with a letter or digit",
    lambda x: isinstance(x, str) and bool(re.fullmatch(r"[A-Za-z0-9][\w-]*", x, re.ASCII)),
)
_INITIALIZER = Check(
    "a Keras initializer or the name of one", lambda x: isinstance(x, str) or callable(x)
)


@dataclass(frozen=True)
class TableConfig(Settings):
    """The shape and combiner of one embedding table in an `EmbeddingCollection`.

    Args:
        name: The table's name, of letters, digits, `_` and `-`. Its variable's path ends in
            `<name>/embeddings`.
        vocabulary_size: The number of rows. Ids run from 0 to `vocabulary_size - 1`.
        embedding_dim: The width of a row.
        combiner: How a bag of rows e with weights x becomes one vector: `"sum"` is Σx·e, `"mean"`
            divides that by Σx, and `"sqrtn"` divides it by √Σx².
        initializer: A Keras initializer, or the name of one. The default is a truncated normal
            with σ = 1/√embedding_dim.

    Example:
        >>> import keras, rowwise
        >>> table = rowwise.TableConfig("tags", 100, 2, combiner="sum", initializer="ones")
        >>> layer = rowwise.EmbeddingCollection([rowwise.FeatureConfig("tags", table)])
        >>> outputs = layer({"tags": keras.ops.array([[4, 8, 15], [16, -1, -1]])})  # -1 is padding.
        >>> keras.ops.convert_to_numpy(outputs["tags"]).tolist()
        [[3.0, 3.0], [1.0, 1.0]]
    """

    name: Annotated[str, _SCOPE_NAME]
    vocabulary_size: Annotated[int, whole(1)]
    embedding_dim: Annotated[int, whole(1)]
    combiner: Annotated[Combiner, one_of("sum", "mean", "sqrtn")] = "mean"
    initializer: Annotated[Any, _INITIALIZER.or_none()] = None


@dataclass(frozen=True)
class FeatureConfig(Settings):
    """One input of ids to an `EmbeddingCollection`, and the table that it reads.

    Args:
        name: The feature's key in the layer's inputs, weights and outputs.
        table: The `TableConfig` of its table. Several features may share one.
        max_sequence_length: At 0, an example's rows are combined into one vector. Above 0, they
            are kept in order, and truncated or padded with zeros to this length.

    Example:
        >>> import keras, rowwise
        >>> movies = rowwise.TableConfig("movies", vocabulary_size=1000, embedding_dim=8)
        >>> history = rowwise.FeatureConfig("history", movies, max_sequence_length=5)
        >>> layer = rowwise.EmbeddingCollection([history])
        >>> tuple(layer({"history": keras.ops.array([[3, 14, 159]])})["history"].shape)
        (1, 5, 8)
    """

    name: Annotated[str, Check("text", lambda x: isinstance(x, str) and x != "")]
    table: Annotated[TableConfig, Check("a TableConfig", lambda x: isinstance(x, TableConfig))]
    max_sequence_length: Annotated[int, whole(0)] = 0
