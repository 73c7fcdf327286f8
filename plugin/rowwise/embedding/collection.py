"""The layer that looks up many features in their tables."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import keras
from keras import ops

from rowwise.backends.active import backend
from rowwise.backends.grouping import grouped
from rowwise.backends.portable import Tensor, Variable
from rowwise.embedding import bags
from rowwise.embedding.bags import IdReader
from rowwise.embedding.stack import StackLayer
from rowwise.settings.tables import FeatureConfig, TableConfig

Inputs = Mapping[str, Tensor] | Tensor
"""A dict of ids, or one matrix with a column for each feature."""


@keras.saving.register_keras_serializable("rowwise")
class EmbeddingCollection(keras.Layer):
    """A layer that looks up several id features in their embedding tables.

    It maps a dict of ids, with optional weights, to a dict of embeddings. Features may share a
    table, and an example may have any number of ids for a feature. A Rowwise optimizer then
    updates the tables at a cost that depends on the batch and not on their size.

    Args:
        features: A `FeatureConfig` for each input, which names its table.
        stacked: Whether tables of the same width share one variable, `stack_<width>/embeddings`.
            That is faster, above all on a GPU, but the tables of a stack have one optimizer.
        mask_padding: Whether each sequence feature gets a Keras mask, so that attention, pooling
            and recurrent layers skip its padding.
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

    def __init__(
        self,
        features: Sequence[FeatureConfig],
        *,
        stacked: bool = False,
        mask_padding: bool = False,
        **kwargs: Any,
    ) -> None:
        # Automatic casting would round weights, and turn float ids into other ids.
        super().__init__(**{"autocast": False, **kwargs})
        self._features = tuple(features)
        self._tables = tuple(_distinct_tables(self._features))
        if mask_padding and not any(feature.max_sequence_length for feature in self._features):
            raise ValueError(
                "mask_padding masks sequences, but no feature has a max_sequence_length. A "
                "combiner already skips padding."
            )
        self._is_stacked, self.supports_masking = bool(stacked), bool(mask_padding)
        groups = grouped(self._tables, lambda table: table.embedding_dim if stacked else table.name)
        stacks = [StackLayer(tables, dtype=self.dtype_policy) for tables in groups]
        self._stack_names = tuple(stack.name for stack in stacks)
        for stack in stacks:
            if self._stack_names.count(stack.name) > 1:
                raise ValueError(f"{stack.name!r} is the name of a stack. Rename that table.")
            # Saved files use attribute names as keys, so each variable is stored under its own.
            # Also, `tf.train.Checkpoint` would not look into a list.
            setattr(self, f"table_{stack.name}", stack)

    def get_table(self, name: str) -> Variable:
        """Return a table's variable, of shape (vocabulary_size, embedding_dim).

        A table that shares a stack is not a variable. You then get an object with the same
        `shape`, `value`, `numpy()` and `assign()`. Its `stack` is the variable, and its `rows` are
        the slice that the table takes in it.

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
        stacks = {table: stack for stack in self._stacks() for table in stack.table_names}
        if name not in stacks:
            raise KeyError(f"{self.name} has no table {name!r}. It has: {list(stacks)}.")
        if not self.built:
            raise ValueError(f"{self.name} has no variables yet. Call it, or its `build()`.")
        return stacks[name].get_table(name)

    def _stacks(self) -> list[StackLayer]:
        return [getattr(self, f"table_{name}") for name in self._stack_names]

    def build(self, input_shape: Any = None) -> None:
        for stack in self._stacks():
            if not stack.built:
                stack.build()

    def call(
        self,
        inputs: Inputs,
        weights: Mapping[str, Tensor] | None = None,
        training: bool | None = None,
    ) -> dict[str, Tensor] | Tensor:
        """Look up each feature's ids, and combine their rows.

        Args:
            inputs: Integer ids for every feature, by name. They have the shape (batch,) or, for
                bags, (batch, bag): ragged, sparse, or dense and padded with -1. Any other id
                outside the table raises an error, or gives NaN in compiled code, which cannot
                raise. If all the features read one variable, the ids may instead be one matrix of
                shape (batch, features).
            weights: A weight for each id, for any of the features. The default weight is 1.
            training: Whether this is a training step, which `fit` sets. PyTorch on a GPU then
                gives NaN for an id outside the table, since raising would mean waiting for it.

        Returns:
            A tensor for each feature, by name. Its shape is (batch, embedding_dim) or, for a
            sequence, (batch, max_sequence_length, embedding_dim). An empty bag gives zeros. A
            matrix of ids gives one tensor of shape (batch, features, embedding_dim).

        Example:
            >>> import keras, rowwise
            >>> table = rowwise.TableConfig("tags", 100, 1, combiner="sum", initializer="ones")
            >>> layer = rowwise.EmbeddingCollection([rowwise.FeatureConfig("tags", table)])
            >>> ids, weights = keras.ops.array([[4, 8]]), keras.ops.array([[0.5, 2.0]])
            >>> outputs = layer({"tags": ids}, weights={"tags": weights})
            >>> keras.ops.convert_to_numpy(outputs["tags"]).tolist()
            [[2.5]]
        """
        weights, stacks = weights or {}, self._stacks()
        self._check(inputs, weights)
        first_rows = {
            name: first
            for stack in stacks
            for name, first in zip(stack.table_names, stack.first_rows, strict=True)
        }
        reader = IdReader(first_rows, stacks[0].embeddings.dtype, bool(training))
        if not isinstance(inputs, Mapping):
            matrix = reader.read_matrix(self._features, inputs)
            rows = backend.look_up(stacks[0].embeddings, *bags.fill_padding([matrix.ids]))
            return ops.cast(bags.weighted(matrix, rows), self.compute_dtype)
        padded = reader.read(self._features, inputs, weights)
        rows = self._look_up({name: bag.ids for name, bag in padded.items()})
        return {
            f.name: ops.cast(bags.activation(f, padded[f.name], rows[f.name]), self.compute_dtype)
            for f in self._features
        }

    def _look_up(self, ids: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Return each feature's rows, with one lookup for each variable."""
        stacks = self._stacks()
        rows: dict[str, Tensor] = {}
        readers = [
            [f.name for f in self._features if f.table.name in s.table_names] for s in stacks
        ]
        lookups = bags.fill_padding([backend.join([ids[n] for n in names]) for names in readers])
        for stack, names, lookup in zip(stacks, readers, lookups, strict=True):
            found = backend.look_up(stack.embeddings, lookup)
            # The gradient of a split would be a copy, even with one part.
            parts = (
                backend.split(found, [ops.shape(ids[n])[0] for n in names])
                if names[1:]
                else [found]
            )
            rows.update(zip(names, parts, strict=True))
        return rows

    @backend.keeps_lookups_sparse
    def __call__(self, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        # Keras is about to turn int64 into int32, which could wrap a huge id into range.
        by_name = inputs if isinstance(inputs, Mapping) else {}
        if backend.is_wide_on_host(inputs) and inputs.shape[1:] == (len(self._features),):
            by_name = {f.name: column for f, column in zip(self._features, inputs.T, strict=True)}
        for feature in self._features:
            if backend.is_wide_on_host(ids := by_name.get(feature.name, ())):
                wrong = ids[(ids < bags.PADDING) | (ids >= feature.table.vocabulary_size)]
                if len(wrong):
                    raise ValueError(f"{bags.range_message(feature)} {int(wrong[0])}.")
        return super().__call__(inputs, *args, **kwargs)

    def compute_mask(self, inputs: Inputs, previous_mask: Any = None) -> Any:
        if not self.supports_masking:
            return None
        lengths = {feature.name: feature.max_sequence_length for feature in self._features}
        return {
            name: bags.PaddingMask(n)(inputs[name]) if n else None for name, n in lengths.items()
        }

    def compute_output_spec(
        self,
        inputs: Inputs,
        weights: Mapping[str, Tensor] | None = None,
        training: bool | None = None,
    ) -> dict[str, Tensor] | Tensor:
        self._check(inputs, weights or {})
        if not isinstance(inputs, Mapping):
            shape = inputs.shape[0], len(self._features), self._tables[0].embedding_dim
            return keras.KerasTensor(shape, self.compute_dtype)
        specs = {}
        for feature in self._features:
            length = [feature.max_sequence_length] if feature.max_sequence_length else []
            sizes = (inputs[feature.name].shape[0], *length, feature.table.embedding_dim)
            specs[feature.name] = keras.KerasTensor(sizes, self.compute_dtype)
        return specs

    def _check(self, inputs: Inputs, weights: Mapping[str, Tensor]) -> None:
        names = [feature.name for feature in self._features]
        if hasattr(inputs, "shape"):
            self._check_matrix(tuple(inputs.shape), weights)
            return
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

    def _check_matrix(self, shape: tuple[Any, ...], weights: Mapping[str, Tensor]) -> None:
        names = [feature.name for feature in self._features]
        if len(self._stack_names) > 1:
            need = "tables of one width, and stacked=True"
        elif weights or any(feature.max_sequence_length for feature in self._features):
            need = "features with no weights and no max_sequence_length"
        elif shape[1:] != (len(names),):
            need = f"the shape (batch, {len(names)}), not {shape}"
        else:
            return
        raise ValueError(
            f"{self.name} takes a dict of ids for {names}. One matrix in its place needs {need}."
        )

    def get_config(self) -> dict[str, Any]:
        serialize = keras.saving.serialize_keras_object
        options = {"stacked": self._is_stacked, "mask_padding": self.supports_masking}
        return {
            **super().get_config(),
            **{name: True for name, is_on in options.items() if is_on},
            "tables": [
                table.arguments() | {"initializer": serialize(table.initializer)}
                for table in self._tables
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
