"""The layer that looks up many features in their tables."""

import math
from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import Any, Self

import keras
import numpy as np
from keras import ops

from rowwise.backends.active import backend
from rowwise.backends.portable import Tensor, Variable
from rowwise.embedding import bags
from rowwise.embedding.bags import PaddedIds
from rowwise.settings.tables import FeatureConfig, TableConfig


class _Table(keras.Layer):
    """One embedding table. It is a layer so that its variable's path is `<table>/embeddings`."""

    def __init__(self, table: TableConfig, **kwargs: Any) -> None:
        super().__init__(name=table.name, **kwargs)
        self.table = table

    def build(self, input_shape: Any = None) -> None:
        table = self.table
        default = keras.initializers.TruncatedNormal(stddev=1 / math.sqrt(table.embedding_dim))
        self.embeddings = self.add_weight(
            name="embeddings",
            shape=(table.vocabulary_size, table.embedding_dim),
            initializer=table.initializer or default,
            autocast=False,  # Casting would copy the whole table each step.
        )
        # An optimizer then knows that a dense gradient is worth a warning.
        self.embeddings.is_row_sparse = True

    def look_up(self, features: Sequence[PaddedIds]) -> list[Tensor]:
        """Read the rows of all the features that share this table, in one lookup."""
        each = [ops.reshape(feature.ids, (-1,)) for feature in features]
        ids = ops.concatenate(each)
        # Padding reads a row that the batch looks up anyway, so no other row seems looked up.
        filler = ops.max(ops.pad(ids, [[0, 1]]))
        rows = backend.look_up(self.embeddings, ops.where(ids < 0, filler, ids))
        if len(each) == 1:  # The gradient of a slice would be a copy.
            return [rows]
        ends = list(accumulate(ops.shape(part)[0] for part in each))
        return [rows[start:end] for start, end in zip([0, *ends], ends, strict=False)]


@keras.saving.register_keras_serializable("rowwise")
class EmbeddingCollection(keras.Layer):
    """A layer that looks up several id features in their embedding tables.

    It maps a dict of ids, with optional weights, to a dict of embeddings. Features may share a
    table, and an example may have any number of ids for a feature. On TensorFlow and JAX, a
    Rowwise optimizer then updates the tables at a cost that depends on the batch and not on their
    size.

    Args:
        features: A `FeatureConfig` for each input, which names its table.
        **kwargs: The arguments of any Keras layer, such as `name` and `dtype`.

    Example:
        >>> import keras, rowwise
        >>> movies = rowwise.TableConfig("movies", vocabulary_size=1000, embedding_dim=8)
        >>> layer = rowwise.EmbeddingCollection(
        ...     [rowwise.FeatureConfig("movie", movies), rowwise.FeatureConfig("watched", movies)]
        ... )
        >>> ids = {"movie": keras.ops.array([7, 9]), "watched": keras.ops.array([[1, 2], [3, -1]])}
        >>> {name: tuple(x.shape) for name, x in layer(ids).items()}
        {'movie': (2, 8), 'watched': (2, 8)}
    """

    def __init__(self, features: Sequence[FeatureConfig], **kwargs: Any) -> None:
        # Automatic casting would round weights, and turn float ids into other ids.
        super().__init__(**{"autocast": False, **kwargs})
        self._features = tuple(features)
        for table in _distinct_tables(self._features):
            # Saved files use attribute names as keys, so each table is stored under its own name.
            # Also, `tf.train.Checkpoint` would not look into a list.
            setattr(self, f"table_{table.name}", _Table(table, dtype=self.dtype_policy))

    def get_table(self, name: str) -> Variable:
        """Return a table's variable, of shape (vocabulary_size, embedding_dim).

        Args:
            name: The name in the table's `TableConfig`.

        Raises:
            KeyError: If the layer has no such table.
            ValueError: If the layer is not built yet.

        Example:
            >>> import rowwise
            >>> movies = rowwise.TableConfig("movies", vocabulary_size=1000, embedding_dim=8)
            >>> layer = rowwise.EmbeddingCollection([rowwise.FeatureConfig("movie", movies)])
            >>> layer.build()
            >>> tuple(layer.get_table("movies").shape)
            (1000, 8)
        """
        tables = {layer.name: layer for layer in self._tables()}
        if name not in tables:
            raise KeyError(f"{self.name} has no table {name!r}. It has: {list(tables)}.")
        if not self.built:
            raise ValueError(f"{self.name} has no variables yet. Call it, or its `build()`.")
        return tables[name].embeddings

    def _tables(self) -> list[_Table]:
        names = dict.fromkeys(feature.table.name for feature in self._features)
        return [getattr(self, f"table_{name}") for name in names]

    def build(self, input_shape: Any = None) -> None:
        for table in self._tables():
            if not table.built:
                table.build()

    def call(
        self, inputs: Mapping[str, Tensor], weights: Mapping[str, Tensor] | None = None
    ) -> dict[str, Tensor]:
        """Look up each feature's ids, and combine their rows.

        Args:
            inputs: Integer ids for every feature, by name. They have the shape (batch,) or, for
                bags, (batch, bag): ragged, sparse, or dense and padded with -1. Any other id
                outside the table raises an error, or gives NaN in compiled code, which cannot
                raise.
            weights: A weight for each id, for any of the features. The default weight is 1.

        Returns:
            A tensor for each feature, by name. Its shape is (batch, embedding_dim) or, for a
            sequence, (batch, max_sequence_length, embedding_dim). An empty bag gives zeros.

        Example:
            >>> import keras, rowwise
            >>> table = rowwise.TableConfig("tags", 100, 1, combiner="sum", initializer="ones")
            >>> layer = rowwise.EmbeddingCollection([rowwise.FeatureConfig("tags", table)])
            >>> ids, weights = keras.ops.array([[4, 8]]), keras.ops.array([[0.5, 2.0]])
            >>> outputs = layer({"tags": ids}, weights={"tags": weights})
            >>> keras.ops.convert_to_numpy(outputs["tags"]).tolist()
            [[2.5]]
        """
        weights = weights or {}
        self._check(inputs, weights)
        activations = {}
        for layer in self._tables():
            features = [feature for feature in self._features if feature.table.name == layer.name]
            padded = [
                bags.read(f, inputs[f.name], weights.get(f.name), layer.embeddings.dtype)
                for f in features
            ]
            for feature, bag, rows in zip(features, padded, layer.look_up(padded), strict=True):
                activations[feature.name] = bags.activation(feature, bag, rows)
        return {f.name: ops.cast(activations[f.name], self.compute_dtype) for f in self._features}

    def __call__(self, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        # JAX silently turns int64 into int32, which could wrap a huge id into range.
        for feature in self._features if isinstance(inputs, Mapping) else ():
            ids = inputs.get(feature.name)
            if isinstance(ids, np.ndarray) and ids.dtype.kind in "iu":
                wrong = ids[(ids < bags.PADDING) | (ids >= feature.table.vocabulary_size)]
                if wrong.size:
                    raise ValueError(f"{bags.range_message(feature)} {wrong[0]}.")
        return super().__call__(inputs, *args, **kwargs)

    def compute_output_spec(
        self, inputs: Mapping[str, Tensor], weights: Mapping[str, Tensor] | None = None
    ) -> dict[str, Tensor]:
        self._check(inputs, weights or {})
        specs = {}
        for feature in self._features:
            length = [feature.max_sequence_length] if feature.max_sequence_length else []
            shape = (inputs[feature.name].shape[0], *length, feature.table.embedding_dim)
            specs[feature.name] = keras.KerasTensor(shape, self.compute_dtype)
        return specs

    def _check(self, inputs: Mapping[str, Tensor], weights: Mapping[str, Tensor]) -> None:
        names = [feature.name for feature in self._features]
        if not isinstance(inputs, Mapping) or set(inputs) != set(names):
            given = list(inputs) if isinstance(inputs, Mapping) else type(inputs).__name__
            raise ValueError(f"{self.name} takes a dict of ids for {names}; got {given}.")
        if unknown := [name for name in weights if name not in names]:
            raise ValueError(f"Got weights for {unknown}, but the features are {names}.")
        for name, ids in inputs.items():
            if len(ids.shape) not in (1, 2):
                raise ValueError(
                    f"The ids of {name!r} must be of shape (batch,) or (batch, bag); got "
                    f"{tuple(ids.shape)}."
                )

    def get_config(self) -> dict[str, Any]:
        serialize = keras.saving.serialize_keras_object
        return {
            **super().get_config(),
            "tables": [
                layer.table.arguments() | {"initializer": serialize(layer.table.initializer)}
                for layer in self._tables()
            ],
            "features": [f.arguments() | {"table": f.table.name} for f in self._features],
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        config = dict(config)
        tables = {
            table["name"]: TableConfig(**keras.saving.deserialize_keras_object(dict(table)))
            for table in config.pop("tables")
        }
        features = [
            FeatureConfig(**{**feature, "table": tables[feature["table"]]})
            for feature in config.pop("features")
        ]
        return cls(features, **config)


def _distinct_tables(features: Sequence[FeatureConfig]) -> list[TableConfig]:
    """Check the features, and return each of their tables once."""
    if not features or not all(isinstance(feature, FeatureConfig) for feature in features):
        raise ValueError(f"features must be a list of FeatureConfig; got {list(features)!r}.")
    names = [feature.name for feature in features]
    if repeated := sorted({name for name in names if names.count(name) > 1}):
        raise ValueError(f"Feature names must differ, and {repeated} repeat.")
    tables: dict[str, TableConfig] = {}
    for feature in features:
        if tables.setdefault(feature.table.name, feature.table) != feature.table:
            raise ValueError(
                f"Two different tables are named {feature.table.name!r}. Rename one, or give "
                "both features the same TableConfig."
            )
    return list(tables.values())
