"""A trained model, as `load_model` gives it."""

import os
import warnings
from collections.abc import Iterable
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any

from rowwise.encoding.encoded_rows import EncodedRows
from rowwise.encoding.frames import Row, listed
from rowwise.inference.catalog import Catalog
from rowwise.inference.recommending import BadOption, Recommendation, Recommender, column_for
from rowwise.inference.scorer import Scorer


@dataclass(frozen=True, eq=False, repr=False)
class TrainedModel(Scorer):
    catalog: Catalog = field(default_factory=Catalog)
    _recommenders: dict[str, Recommender] = field(default_factory=dict, init=False)

    def __repr__(self) -> str:
        columns = [*self.encoder.features, *self.encoder.numeric]
        return f"<{type(self.architecture.family).__name__} model of the columns {columns}>"

    def predict(self, rows: Iterable[Row]) -> list[float]:
        """A probability, a value on the label's scale or, in retrieval, a score to rank by.

        Args:
            rows: Dicts of raw values by column, a pandas DataFrame or an Arrow table.
        """
        return self.predictions(self.scores(EncodedRows(*self.encoder.encode(listed(rows)))))

    def recommend(
        self,
        rows: Iterable[Row],
        k: int = 10,
        column: str | None = None,
        exclude_seen: bool | None = None,
        candidates: Iterable[Any] | None = None,
    ) -> list[list[Recommendation]]:
        """For each row, the k best ids of a column, each as `{"id": text, "score": prediction}`.

        Args:
            rows: As for `predict`, but without the item's columns.
            k: The length of a list, if there are that many items.
            column: By default, the one id column that the rows lack.
            exclude_seen: Whether to leave out what the user had in the training rows. By default
                it does, or warns if the file was downloaded without those histories.
            candidates: The ids to choose from. By default, all that the model knows.
        """
        rows = listed(rows)
        recommender = self.recommender(column_for(self.encoder, rows, column))
        excludes = exclude_seen is None or bool(exclude_seen)
        queries, chosen = recommender.encode(rows), recommender.candidates(candidates)
        if excludes and recommender.lacks_histories:
            detail = (
                "This file holds no histories for the column, so what a user has had cannot be "
                "left out. Download it with histories, or pass exclude_seen=False."
            )
            if exclude_seen:
                raise BadOption(("exclude_seen",), detail)
            warnings.warn(detail, stacklevel=2)
            excludes = False
        return recommender.lists(rows, queries, k, excludes, chosen)

    def export_saved_model(self, path: str | os.PathLike[str]) -> dict[str, str]:
        """Write a SavedModel that takes raw values. Returns each column's name in its signature."""
        return import_module("rowwise.inference.saved_model").export(self, path)

    def export_vectors(self, table: str, path: str | os.PathLike[str]) -> None:
        """Write a table's trained rows beside their ids, as Parquet."""
        import_module("rowwise.inference.vectors").export(self, table, path)

    def add_to_catalog(self, more: Catalog) -> None:
        self.catalog.update(more)
        for column in more.items:
            self._recommenders.pop(column, None)

    def recommender(self, column: str) -> Recommender:
        """It is kept, with its items' vectors."""
        if column not in self._recommenders:
            # Given this very model, the two would keep each other's tables alive.
            scorer = Scorer(self.architecture, self.encoder, self.weights)
            self._recommenders[column] = Recommender(scorer, self.catalog, column)
        return self._recommenders[column]
