"""The layer that looks many features up in their tables."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, Self

import keras
from keras import ops

from rowwise.embedding import bags
from rowwise.optimizers import rows
from rowwise.optimizers.rules import Tensor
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


@keras.saving.register_keras_serializable("rowwise")
class EmbeddingCollection(keras.Layer):
    """Maps a dict of ids, with optional weights, to a dict of activations.

    A feature's ids are integers of shape (batch,) or, for bags, (batch, bag): ragged, sparse,
    or dense and padded with -1. Its activation is (batch, embedding_dim) or, for a sequence,
    (batch, max_sequence_length, embedding_dim). Any other id outside the table raises an error
    or, under XLA, which cannot raise, gives NaN.

    Args:
        features: The inputs, each with its table. Features may share a table.
        **kwargs: Those of any Keras layer, such as `name`.
    """

    def __init__(self, features: Sequence[FeatureConfig], **kwargs: Any) -> None:
        # Automatic casting would round weights, and turn float ids into other ids.
        super().__init__(**{"autocast": False, **kwargs})
        self._features = tuple(features)
        tables = _distinct_tables(self._features)
        self.tables = [_Table(table, dtype=self.dtype_policy) for table in tables]

    def build(self, input_shape: Any = None) -> None:
        for table in self.tables:
            if not table.built:
                table.build()

    def call(
        self, inputs: Mapping[str, Tensor], weights: Mapping[str, Tensor] | None = None
    ) -> dict[str, Tensor]:
        weights = weights or {}
        self._check(inputs, weights)
        return {
            feature.name: self._look_up(feature, inputs[feature.name], weights.get(feature.name))
            for feature in self._features
        }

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
            if not bags.is_integer(ids) or len(ids.shape) not in (1, 2):
                raise ValueError(
                    f"The ids of {name!r} must be integers of shape (batch,) or (batch, bag); "
                    f"got {keras.backend.standardize_dtype(ids.dtype)} of shape {ids.shape}."
                )

    def _look_up(self, feature: FeatureConfig, ids: Tensor, weights: Tensor | None) -> Tensor:
        size, length = feature.table.vocabulary_size, feature.max_sequence_length
        variable = next(t.embeddings for t in self.tables if t.name == feature.table.name)
        if keras.backend.standardize_dtype(ids.dtype) != "int32":
            ids = ops.cast(ids, "int64")
        ids = bags.as_bags(ids, bags.PADDING)
        if weights is None:
            weights = ops.ones_like(ids, variable.dtype)
        else:
            weights = bags.as_bags(ops.cast(weights, variable.dtype), 0)
        if length:
            ids = bags.fit_length(ids, length, bags.PADDING)
            weights = bags.fit_length(weights, length, 0)

        present = ops.logical_and(ids >= 0, ids < size)
        allowed = ops.logical_or(present, ops.equal(ids, bags.PADDING))
        bags.require(allowed, ids, f"{feature.name!r} takes ids from 0 to {size - 1}, not")
        weights = ops.where(present, weights, ops.where(allowed, 0.0, math.nan))
        # Padding reads a row that the batch looks up anyway, so no other row seems looked up.
        spare = ops.max(ops.where(present, ids, 0), initial=0)
        found = rows.gather(variable, ops.where(present, ids, spare)) * weights[..., None]
        activation = found if length else bags.combine(found, weights, feature.table.combiner)
        return ops.cast(activation, self.compute_dtype)

    def get_config(self) -> dict[str, Any]:
        serialize = keras.saving.serialize_keras_object
        return {
            **super().get_config(),
            "tables": [
                layer.table.arguments() | {"initializer": serialize(layer.table.initializer)}
                for layer in self.tables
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
