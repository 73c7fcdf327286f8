"""The layer that looks many features up in their tables."""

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
    """A layer of its own gives the variable its path: `<table>/embeddings`."""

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
        """The rows of all the features that share this table, read at once."""
        each = [ops.reshape(feature.ids, (-1,)) for feature in features]
        ids = ops.concatenate(each)
        # Padding reads a row that the batch looks up anyway, so no other row seems looked up.
        spare = ops.max(ops.pad(ids, [[0, 1]]))
        rows = backend.look_up(self.embeddings, ops.where(ids < 0, spare, ids))
        if len(each) == 1:  # The gradient of a slice would be a copy.
            return [rows]
        ends = list(accumulate(ops.shape(part)[0] for part in each))
        return [rows[start:end] for start, end in zip([0, *ends], ends, strict=False)]


@keras.saving.register_keras_serializable("rowwise")
class EmbeddingCollection(keras.Layer):
    """Maps a dict of ids, with optional weights, to a dict of activations.

    A feature's ids are integers of shape (batch,) or, for bags, (batch, bag): ragged, sparse,
    or dense and padded with -1. Its activation is (batch, embedding_dim) or, for a sequence,
    (batch, max_sequence_length, embedding_dim). Any other id outside the table raises an error
    or, in compiled code, which cannot raise, gives NaN.

    Args:
        features: The inputs, each with its table. Features may share a table.
        **kwargs: Those of any Keras layer, such as `name`.
    """

    def __init__(self, features: Sequence[FeatureConfig], **kwargs: Any) -> None:
        # Automatic casting would round weights, and turn float ids into other ids.
        super().__init__(**{"autocast": False, **kwargs})
        self._features = tuple(features)
        for table in _distinct_tables(self._features):
            # Saved files go by these attributes, so a table is found by its name. And
            # `tf.train.Checkpoint` would not look into a list.
            setattr(self, f"table_{table.name}", _Table(table, dtype=self.dtype_policy))

    def get_table(self, name: str) -> Variable:
        """The variable of the table with this name, of shape (vocabulary_size, embedding_dim)."""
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
        weights = weights or {}
        self._check(inputs, weights)
        activations = {}
        for layer in self._tables():
            features = [feature for feature in self._features if feature.table.name == layer.name]
            found = [
                bags.read(f, inputs[f.name], weights.get(f.name), layer.embeddings.dtype)
                for f in features
            ]
            for feature, bag, rows in zip(features, found, layer.look_up(found), strict=True):
                activations[feature.name] = bags.activation(feature, bag, rows)
        return {f.name: ops.cast(activations[f.name], self.compute_dtype) for f in self._features}

    def __call__(self, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        # JAX turns int64 into int32 without a word, which could bring a far id into range.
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
        if strays := [name for name in weights if name not in names]:
            raise ValueError(f"Got weights for {strays}, but the features are {names}.")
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
