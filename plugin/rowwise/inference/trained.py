"""The trained model that `load_model` returns."""

import os
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from importlib import import_module
from typing import Any

from rowwise.arrays import Array
from rowwise.encoding.encoded_rows import EncodedRows
from rowwise.encoding.frames import Row, as_dicts
from rowwise.inference.catalog import Catalog
from rowwise.inference.completion import Completer
from rowwise.inference.options import BadOption, column_for, item_column
from rowwise.inference.recommending import Choice, ItemVectors, RankBy, Recommendation, Recommender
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
        exclude: Iterable[Any] = (),
        approximate: bool = False,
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
            candidates: The ids to choose from. Give one list for all rows, or a list of lists with
                one for each row. The default is all that the model knows. Ids that it does not know
                are ignored.
            rank_by: For a model with several labels, the label to rank by, or a dict of weights for
                a sum of their predictions. The default is the label with the highest weight.
            exclude: Ids never to list, such as those that are out of stock.
            approximate: Whether to search the index of `build_index`, which is much faster for a
                large catalog, but may miss some of the best items.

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
        queries, chosen = recommender.encode(rows), recommender.candidates(candidates, len(rows))
        if excludes and recommender.needs_histories(rows):
            detail = (
                "This file holds no histories for the column, so what a user has had cannot be "
                "left out. Download it with histories, or pass exclude_seen=False."
            )
            if exclude_seen:
                raise BadOption(("exclude_seen",), detail)
            warnings.warn(detail, stacklevel=2)
        excluded = recommender.ids.rows_of(exclude, "exclude")
        choice = Choice(k, excludes, chosen, excluded, rank_by, approximate)
        return list(recommender.lists(rows, queries, choice))

    def similar(
        self, ids: Iterable[Any], k: int = 10, column: str | None = None
    ) -> list[list[Recommendation]]:
        """Return the k items that are most like each of some items.

        Items are compared by the cosine of their vectors or, if the model has none, of
        their ids' embeddings.

        Args:
            ids: The items. One that the model does not know gets an empty list.
            k: The length of each list, if there are that many other items.
            column: The items' column. The default is the spec's `data.item`.

        Returns:
            A list for each id, nearest first, of `{"id": text, "score": cosine}`.

        Example:
            >>> import rowwise
            >>> model = rowwise.load_model("model.rowwise")
            >>> [len(found) for found in model.similar(["i2", "unknown"], k=3, column="item")]
            [3, 0]
        """
        recommender = self.recommender(item_column(self.encoder, column))
        return list(recommender.similar(recommender.ids.rows_of(ids, "ids"), k))

    def user_vectors(self, rows: Iterable[Row], column: str | None = None) -> Array:
        """Return each row's query for a vector index that holds `item_vectors`.

        The dot products of the two give the order of `recommend`, before any item is left out.

        Args:
            rows: As for `recommend`.
            column: As for `recommend`.

        Returns:
            A float32 array with one row for each of `rows`.

        Raises:
            ValueError: If a row cannot be read, or the model's score is no dot product.

        Example:
            >>> import rowwise
            >>> model = rowwise.load_model("next-item.rowwise")
            >>> model.user_vectors([{"user": "u0"}, {"history": ["i3", "i4"]}]).shape
            (2, 5)
        """
        self._warn_if_no_history(rows := as_dicts(rows))
        recommender = self.recommender(column_for(self.encoder, rows, column))
        return recommender.user_vectors(recommender.encode(rows))

    def item_vectors(
        self, column: str | None = None, candidates: Iterable[Any] | None = None
    ) -> ItemVectors:
        """Return the vectors by which items are ranked, with their features and biases folded in.

        Args:
            column: The items' column. The default is the spec's `data.item`.
            candidates: The ids whose vectors you want, by default all. The result has the known
                ones among them once each, in the model's own order.

        Returns:
            A named pair of `ids` and `vectors`, which is a float32 array with a row for each id.

        Raises:
            ValueError: If the model's score is no dot product.

        Example:
            >>> import rowwise
            >>> model = rowwise.load_model("next-item.rowwise")
            >>> ids, vectors = model.item_vectors()
            >>> best = ids[(vectors @ model.user_vectors([{"user": "u0"}])[0]).argmax()]
            >>> best == model.recommend([{"user": "u0"}], exclude_seen=False)[0][0]["id"]
            True
        """
        return self.recommender(item_column(self.encoder, column)).item_vectors(candidates)

    def build_index(self, column: str | None = None) -> float:
        """Build the index for approximate lists, unless it is built already. It needs FAISS.

        Args:
            column: The items' column. The default is the spec's `data.item`.

        Returns:
            The index's recall: the share of the exact top ten that it finds for a sample of users.

        Raises:
            ValueError: If the model's score is no dot product, or FAISS is not installed.

        Example:
            >>> import rowwise
            >>> rowwise.load_model("next-item.rowwise").build_index()
            1.0
        """
        return self.recommender(item_column(self.encoder, column)).built_index().recall

    def export_saved_model(
        self, path: str | os.PathLike[str], column: str | None = None
    ) -> dict[str, str]:
        """Write a TensorFlow SavedModel that takes raw values and runs without Rowwise.

        Its signature takes a vector for each column, of strings for ids and of float64 for numbers,
        and returns `predictions`, or with several labels `predictions/<column>` for each. A
        dot-product model also gets the signatures `user_vectors` and `item_vectors`. Exporting
        needs Keras' TensorFlow backend.

        Args:
            path: The folder to write.
            column: The items' column, for those vectors. The default is the spec's `data.item`.

        Returns:
            Each column's input name in the signature, which allows fewer characters.

        Example:
            >>> import rowwise
            >>> rowwise.load_model("model.rowwise").export_saved_model("saved_model")
            {'age': 'age', 'item': 'item', 'user': 'user'}
        """
        return import_module("rowwise.inference.saved_model").export(self, path, column)

    def export_vectors(self, table: str, path: str | os.PathLike[str]) -> None:
        """Write a table's ids and their trained embeddings as Parquet. It needs PyArrow.

        The columns are `id` (or `bucket`, if the ids are hashed), `vector` and, if the model has
        biases, `bias`. For a vector index use `item_vectors`, since a table lacks what other
        features add. This method warns where that is so.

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
        family, encoder = self.architecture.family, self.encoder
        has_vectors = family.has_towers and not self.blend
        if has_vectors and (family.needs_sides or len(encoder.features) > 2 or encoder.numeric):
            detail = (
                f"The model does not rank by the rows of {table!r} alone, so an index of them "
                f"would give other lists. For an index, use item_vectors and user_vectors."
            )
            warnings.warn(detail, stacklevel=2)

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
            self._recommenders[column] = Recommender(Scorer.copy_of(self), column)
        return self._recommenders[column]
