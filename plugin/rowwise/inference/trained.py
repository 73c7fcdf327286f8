"""The trained model that `load_model` returns."""

import os
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from importlib import import_module
from typing import Any

from rowwise.encoding.encoded_rows import EncodedRows
from rowwise.encoding.frames import Row, as_dicts
from rowwise.inference.catalog import Catalog
from rowwise.inference.completion import Completer
from rowwise.inference.recommending import (
    BadOption,
    RankBy,
    Recommendation,
    Recommender,
    column_for,
)
from rowwise.inference.scorer import Scorer


@dataclass(frozen=True, eq=False, repr=False)
class TrainedModel(Scorer):
    """A trained model that predicts and recommends from raw values, without the service.

    `rowwise.load_model` returns one. It holds the vocabularies and transforms of its job, so it
    takes values as they were in the training files.
    """

    _recommenders: dict[str, Recommender] = field(default_factory=dict, init=False)

    def __repr__(self) -> str:
        columns = [*self.encoder.features, *self.encoder.numeric]
        return f"<{type(self.architecture.family).__name__} model of the columns {columns}>"

    def predict(self, rows: Iterable[Row]) -> list[Any]:
        """Return a prediction for each row.

        Args:
            rows: Dicts of raw values by column, a pandas DataFrame or an Arrow table. A row needs
                every column that the model reads, but a value may be None or an unseen id. It may
                leave out the features and the `history` that the model has stored.

        Returns:
            Probabilities for a binary task, values on the label's scale for a regression, or
            scores to rank by for retrieval. With several labels, each row gets a dict by label.

        Raises:
            ValueError: If a row lacks a column or has a value that cannot be read.

        Example:
            >>> import rowwise
            >>> model = rowwise.load_model("model.rowwise")
            >>> model.predict([
            ...     {"user": "001", "item": "i2", "age": 1041},
            ...     {"user": "someone new", "item": "i2", "age": None},
            ... ])
            [3.73..., 3.89...]
        """
        self._warn_if_no_history(rows := as_dicts(rows))
        return self.predictions(self.scores(self.encode(rows)))

    def recommend(
        self,
        rows: Iterable[Row],
        k: int = 10,
        column: str | None = None,
        exclude_seen: bool | None = None,
        candidates: Iterable[Any] | None = None,
        rank_by: RankBy = None,
    ) -> list[list[Recommendation]]:
        """Return the k best ids of a column for each row.

        Args:
            rows: As for `predict`, but without the item's columns.
            k: The length of each list, if there are that many items.
            column: The column whose ids to recommend. The default is the spec's `data.item`, or
                the one id column that the rows lack.
            exclude_seen: Whether to leave out the items that the user had in the training rows.
                By default they are left out, with a warning instead if the file was downloaded
                without histories.
            candidates: The ids to choose from. The default is all that the model knows. Ids that
                it does not know are ignored.
            rank_by: For a model with several labels, the label to rank by, or a dict of weights for
                a sum of their predictions. The default is the label with the highest weight.

        Returns:
            A list for each row, best first, of `{"id": text, "score": prediction}`.

        Raises:
            ValueError: If a row cannot be read, or the model cannot honour an option.

        Example:
            >>> import rowwise
            >>> model = rowwise.load_model("model.rowwise")
            >>> rows = [{"user": "001", "age": 1041}]
            >>> model.recommend(rows, k=2, exclude_seen=False)
            [[{'id': 'i12', 'score': 4.29...}, {'id': 'i14', 'score': 4.11...}]]
            >>> model.recommend(rows, k=1, exclude_seen=False, candidates=["i1", "i2"])
            [[{'id': 'i2', 'score': 3.73...}]]
        """
        self._warn_if_no_history(rows := as_dicts(rows))
        recommender = self.recommender(column_for(self.encoder, rows, column))
        excludes = exclude_seen is None or bool(exclude_seen)
        queries, chosen = recommender.encode(rows), recommender.candidates(candidates)
        if excludes and recommender.needs_histories(rows):
            detail = (
                "This file holds no histories for the column, so what a user has had cannot be "
                "left out. Download it with histories, or pass exclude_seen=False."
            )
            if exclude_seen:
                raise BadOption(("exclude_seen",), detail)
            warnings.warn(detail, stacklevel=2)
        return recommender.lists(rows, queries, k, excludes, chosen, rank_by)

    def export_saved_model(self, path: str | os.PathLike[str]) -> dict[str, str]:
        """Write a TensorFlow SavedModel that takes raw values and runs without Rowwise.

        Its signature takes a vector for each column, of strings for ids and of float64 for numbers,
        and returns `predictions`, or with several labels `predictions/<column>` for each. Exporting
        needs Keras' TensorFlow backend.

        Args:
            path: The folder to write.

        Returns:
            Each column's input name in the signature, which allows fewer characters.

        Example:
            >>> import rowwise
            >>> rowwise.load_model("model.rowwise").export_saved_model("saved_model")
            {'age': 'age', 'item': 'item', 'user': 'user'}
        """
        return import_module("rowwise.inference.saved_model").export(self, path)

    def export_vectors(self, table: str, path: str | os.PathLike[str]) -> None:
        """Write a table's ids and their trained embeddings as Parquet. It needs PyArrow.

        The columns are `id` (or `bucket`, if the ids are hashed), `vector` and, if the model has
        biases, `bias`.

        Args:
            table: The table's name.
            path: The file to write.

        Raises:
            ValueError: If the model has no such table.

        Example:
            >>> import pyarrow.parquet, rowwise
            >>> rowwise.load_model("model.rowwise").export_vectors("items", "items.parquet")
            >>> pyarrow.parquet.read_table("items.parquet").column_names
            ['id', 'vector']
        """
        import_module("rowwise.inference.vectors").export(self, table, path)

    def encode(self, rows: Sequence[Row]) -> EncodedRows:
        """Encode raw rows, with the stored features and histories that they leave out."""
        return self._completer.encode(rows)

    @cached_property
    def _completer(self) -> Completer:
        return Completer(self.encoder, self.catalog)

    def _warn_if_no_history(self, rows: Sequence[Row]) -> None:
        if self._completer.lacks_history(rows):
            detail = (
                "This file holds no histories, so a row with no `history` of its own is scored as "
                "a new user's. Give one in each row, or download the model with histories."
            )
            warnings.warn(detail, stacklevel=3)

    def add_to_catalog(self, more: Catalog) -> None:
        """Add items and histories, and drop the cached recommenders that they affect."""
        self.catalog.update(more)
        for column in more.items:
            self._recommenders.pop(column, None)

    def recommender(self, column: str) -> Recommender:
        """Return a column's recommender, which is cached along with its items' vectors."""
        if column not in self._recommenders:
            # Passing `self` would make a reference cycle, which keeps the tables in memory.
            scorer = Scorer(
                self.architecture,
                self.encoder,
                self.weights,
                self.catalog,
                calibration=self.calibration,
            )
            self._recommenders[column] = Recommender(scorer, column)
        return self._recommenders[column]
