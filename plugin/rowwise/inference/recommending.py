"""Turns raw rows and a request's options into lists of recommended ids."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import repeat
from numbers import Integral
from typing import Any, NamedTuple, TypedDict

import numpy as np

from rowwise.arrays import Array
from rowwise.encoding.encoded_rows import EncodedRows
from rowwise.encoding.encoder import Encoder
from rowwise.encoding.frames import Row
from rowwise.encoding.numbering import Numbering
from rowwise.encoding.roles import column_to_recommend, why_not_recommendable
from rowwise.encoding.spelling import spellings
from rowwise.families.several_labels import SeveralLabels
from rowwise.families.signature import HISTORY
from rowwise.families.tasks import BINARY
from rowwise.inference.completion import Completer, history_in
from rowwise.inference.ranking import Ranker
from rowwise.inference.scorer import Scorer
from rowwise.settings.checks import number, suggest

MOST_IN_BATCHES = 1_000_000
"""The most candidates for a model whose score is not a dot product."""

RankBy = str | Mapping[str, float] | None
"""Which of several labels to rank by: one of them, or a weight for each of some."""


class Recommendation(TypedDict):
    """One recommended id, with the model's prediction for it."""

    id: str
    score: float


class BadOption(ValueError):
    """An option of a request for recommendations is wrong. `path` names it."""

    def __init__(self, path: tuple[str | int, ...], detail: str) -> None:
        super().__init__(f"{'/'.join(map(str, path))}: {detail}")
        self.path, self.detail = path, detail


class Candidates(NamedTuple):
    """The ids that a request lets the model choose from."""

    rows: Array
    """The table rows of the ids that the model knows, sorted."""
    texts: list[str]
    """The id of each of those rows."""
    unknown: int
    """How many of the given ids the model cannot recommend."""


def column_for(encoder: Encoder, rows: Sequence[Row], column: str | None) -> str:
    """Return the column to recommend: `column` if given, or else the one that the rows lack."""
    choices, roles = encoder.single_valued, encoder.roles
    if column is not None:
        if detail := why_not_recommendable(column, choices):
            raise BadOption(("column",), detail)
        return column
    lacking = [name for name in choices if not any(name in row for row in rows)]
    if inferred := column_to_recommend(lacking, roles.item if roles else None):
        return inferred
    if lacking and not rows:
        return lacking[0]
    if not lacking:
        detail = "The rows have every id column. Leave out the one to recommend, or set column."
        raise BadOption(("column",), f"{detail} {suggest('', choices)}")
    raise BadOption(
        ("column",),
        f"The rows lack {' and '.join(map(repr, lacking))}. Give all but the one to recommend. If "
        "some describe the item, train with data.user, data.item and data.item_features.",
    )


class Recommender:
    """Recommends the ids of one column."""

    def __init__(self, model: Scorer, column: str) -> None:
        catalog = model.catalog
        self._completer = Completer(model.encoder, catalog)
        self._model, self._catalog, self._encoder = model, catalog, model.encoder
        self.roles, self._known = model.encoder.roles_for(column), model.encoder.known_in(column)
        if histories := catalog.histories.get(column):
            self.roles = self.roles._replace(user=histories.column)
        self.ranker = Ranker(model, column, catalog.items.get(column))

    @property
    def lacks_histories(self) -> bool:
        """Whether the model has a user column, but no record of the items that each user had."""
        return self.roles.user is not None and self.roles.item not in self._catalog.histories

    @property
    def lacks_items(self) -> bool:
        """Whether the column's ids cannot be told from other columns' ids in the same table."""
        column = self.roles.item
        return self._encoder.shares_table(column) and column not in self._catalog.items

    def encode(self, rows: Sequence[Row]) -> EncodedRows:
        """Encode rows as queries, ignoring the item's own columns."""
        blanks = dict.fromkeys(
            self._encoder.columns_of([self.roles.item, *self.roles.item_features])
        )
        return self._completer.encode([{**row, **blanks} for row in rows])

    def unknown_ids(self, queries: EncodedRows) -> dict[str, int]:
        """Return the count of unknown ids in each of the queries' columns that has any."""
        own, counts = (
            (self.roles.item, *self.roles.item_features),
            self._encoder.unknown_ids(queries.ids),
        )
        return {name: count for name, (count, _) in counts.items() if count and name not in own}

    def candidates(self, given: Iterable[Any] | None) -> Candidates | None:
        """Return the given ids that the model knows, each once.

        None stands for all items. It raises `BadOption` if the model cannot rank that set.
        """
        chosen = None if given is None else self._known_among(given)
        if chosen is None and self._is_hashed:
            raise BadOption(
                ("candidates",),
                f"The ids of {self.roles.item!r} are hashed, so the model does not have their "
                "texts. List the candidates.",
            )
        if chosen is None and self.lacks_items:
            raise BadOption(
                ("candidates",),
                f"{self.roles.item!r} shares its table, and the model does not know which ids are "
                "its own. List the candidates, or download the model with histories.",
            )
        count = len((chosen or self.ranker).rows)
        if count > MOST_IN_BATCHES and not self.ranker.is_dot_product:
            raise BadOption(
                ("candidates",),
                f"This model scores each pair in turn, and so at most {MOST_IN_BATCHES:,} "
                f"candidates, not {count:,}. List fewer, or train a factorization or a two_tower.",
            )
        return chosen

    def lists(
        self,
        rows: Sequence[Row],
        queries: EncodedRows,
        k: int,
        exclude_seen: bool,
        candidates: Candidates | None,
        rank_by: RankBy = None,
    ) -> list[list[Recommendation]]:
        """Return the k best ids for each row. `queries` is the result of `encode(rows)`."""
        if isinstance(k, bool) or not isinstance(k, Integral) or k < 1:
            raise BadOption(("k",), f"k must be a whole number of 1 or more, not {k!r}.")
        seen: Iterable[Array] = (
            self._seen(rows, queries) if exclude_seen else repeat(np.empty(0, np.int32))
        )
        results, weights = [], self._label_weights(rank_by)
        ranked = self.ranker.rank(queries, k, seen, candidates and candidates.rows, weights)
        for positions, scores in ranked:
            if candidates:
                ids = [candidates.texts[position] for position in positions]
            else:
                ids = list(map(self._text_of, self.ranker.rows[positions].tolist()))
            shown = self._model.predicted(scores) if weights is None else scores
            pairs = zip(ids, shown.tolist(), strict=True)
            results.append([Recommendation(id=id_, score=score) for id_, score in pairs])
        return results

    def needs_histories(self, rows: Sequence[Row]) -> bool:
        """Return whether leaving out seen items takes histories that the model lacks."""
        return self.lacks_histories and not all(map(self._brings_history, rows))

    def _brings_history(self, row: Row) -> bool:
        return self._lists_history_items and history_in(row) is not None

    @property
    def _lists_history_items(self) -> bool:
        roles = self._encoder.roles
        return bool(self._encoder.history and roles and roles.item == self.roles.item)

    def _seen(self, rows: Sequence[Row], queries: EncodedRows) -> Iterator[Array]:
        """Yield the items to leave out for each row: its user's, and any in its `history`."""
        histories = self._catalog.histories.get(self.roles.item)
        users = (
            self._completer.users(rows, histories.users, histories.column) if histories else None
        )
        for index, row in enumerate(rows):
            seen = [
                histories.at(users[index]) if histories and users is not None else np.empty(0, int)
            ]
            if self._brings_history(row):  # All of it, though the model reads only the latest.
                seen.append(
                    np.array(self._encoder.rows_in({HISTORY: history_in(row)}, HISTORY), int)
                )
            elif self._lists_history_items:
                own = queries.take(np.array([index])).bags
                seen.append(own.ids[own.lengths[0, : -self._encoder.history].sum() :])
            yield np.concatenate(seen)

    def _label_weights(self, rank_by: RankBy) -> Array | None:
        """Return each label's weight in a list's scores, or None if the model has one label."""
        if not isinstance(task := self._model.architecture.task, SeveralLabels):
            if rank_by is not None:
                raise BadOption(("rank_by",), "The model has no data.labels. Remove rank_by.")
            return None
        if rank_by is None:  # A number has any scale, and would drown a probability in a sum.
            rank_by = max(
                task.labels, key=lambda x: (task.heads[x].weight, task.heads[x].task == BINARY.name)
            )
        weights = {rank_by: 1.0} if isinstance(rank_by, str) else rank_by
        is_weight = number("", lambda x: abs(x) <= 1e9).holds
        if not isinstance(weights, Mapping) or not all(map(is_weight, weights.values())):
            raise BadOption(
                ("rank_by",), "Give a label's name, or labels with weights of up to ±1e9."
            )
        for label in weights.keys() - task.heads.keys():
            detail = f"The model has no label {label!r}. {suggest(str(label), task.labels)}"
            raise BadOption(("rank_by",), detail)
        if not any(weights.values()):
            raise BadOption(("rank_by",), "Give some label a weight other than 0.")
        return np.array([weights.get(label, 0.0) for label in task.labels])

    @property
    def _is_hashed(self) -> bool:
        return isinstance(self._known, Numbering) and self._known.kind == "hash"

    def _text_of(self, row: int) -> str:
        if isinstance(self._known, Numbering):
            return str(row - 1)
        return self._known[row - 1].decode(errors="surrogatepass")

    def _known_among(self, given: Iterable[Any]) -> Candidates:
        if isinstance(given, str | bytes):
            raise BadOption(("candidates",), "candidates is one string. Give a list of ids.")
        values, rows = list(given), []
        for index, value in enumerate(values):
            try:
                rows.append(self._encoder.row_of(self.roles.item, value) or 0)
            except ValueError as error:
                raise BadOption(("candidates", index), str(error)) from None
        is_known = np.isin(rows, self.ranker.rows)
        pairs = sorted(
            {
                (row, spellings(value)[0] if self._is_hashed else self._text_of(row))
                for row, value, is_kept in zip(rows, values, is_known, strict=True)
                if is_kept
            }
        )
        kept = np.array([row for row, _ in pairs], np.int32)
        return Candidates(kept, [text for _, text in pairs], int(np.sum(~is_known)))
