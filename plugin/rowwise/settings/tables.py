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
    """One table of embeddings.

    Attributes:
        name: Its variable's path ends in `<name>/embeddings`.
        vocabulary_size: The number of rows. Ids run from 0 to one less.
        embedding_dim: The width of a row.
        combiner: How a bag of rows with weights x becomes one: `sum` is Σx·e, `mean` divides
            that by Σx, and `sqrtn` by √Σx².
        initializer: By default a truncated normal with σ = 1/√embedding_dim.
    """

    name: Annotated[str, _SCOPE_NAME]
    vocabulary_size: Annotated[int, whole(1)]
    embedding_dim: Annotated[int, whole(1)]
    combiner: Annotated[Combiner, one_of("sum", "mean", "sqrtn")] = "mean"
    initializer: Annotated[Any, _INITIALIZER.or_none()] = None


@dataclass(frozen=True)
class FeatureConfig(Settings):
    """One input of ids. Features may share a table.

    Attributes:
        name: Its key in the layer's inputs, weights and outputs.
        table: The table that it reads.
        max_sequence_length: Above 0, the rows are not combined but kept in order, cut or
            padded with zeros to this length.
    """

    name: Annotated[str, Check("text", lambda x: isinstance(x, str) and x != "")]
    table: Annotated[TableConfig, Check("a TableConfig", lambda x: isinstance(x, TableConfig))]
    max_sequence_length: Annotated[int, whole(0)] = 0
