"""Turns raw rows and a request's options into lists of recommended ids."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, repeat
from typing import Any, NamedTuple, TypedDict

import numpy as np

from rowwise.arrays import Array
from rowwise.encoding.encoded_rows import EncodedRows
from rowwise.encoding.frames import Row
from rowwise.families.several_labels import SeveralLabels
from rowwise.families.signature import HISTORY
from rowwise.families.tasks import BINARY
from rowwise.inference.candidates import Candidates, ItemIds
from rowwise.inference.completion import Completer, history_in
from rowwise.inference.index import ApproximateIndex
from rowwise.inference.options import BadOption, as_list, check_k
from rowwise.inference.ranking import Ranker, positions_of
from rowwise.inference.sample_rows import sample_rows
from rowwise.inference.scorer import Scorer
from rowwise.settings.checks import number, suggest

_NO_ROWS = np.empty(0, np.int32)
MOST_IN_BATCHES = 1_000_000
"""The most candidates for a model whose score is not a dot product."""

RankBy = str | Mapping[str, float] | None
"""Which of several labels to rank by: one of them, or a weight for each of some."""


class Recommendation(TypedDict):
    """One recommended id, with the model's prediction for it."""

    id: str
    score: float


class ItemVectors(NamedTuple):
    """The items that a model can recommend, and the vectors by which it ranks them."""

    ids: list[str]
    vectors: Array
    """One float32 row for each id."""


class Choice(NamedTuple):
    """How a request's lists are chosen."""

    k: int = 10
    exclude_seen: bool = True
    candidates: Candidates | list[Candidates] | None = None
    """The items to choose from: the same for all rows, or one set for each. None means all."""
    excluded: Array = _NO_ROWS
    """The table rows never to list."""
    rank_by: RankBy = None
    approximate: bool = False

    @property
    def candidate_sets(self) -> list[Candidates]:
        """Each set of candidates that the request names."""
        given = self.candidates
        return given if isinstance(given, list) else [given] if given else []


class Recommender:
    """Recommends the ids of one column."""

    def __init__(self, model: Scorer, column: str) -> None:
        catalog = model.catalog
        self._completer = Completer(model.encoder, catalog)
        self._model, self._catalog, self._encoder = model, catalog, model.encoder
        self.roles = model.encoder.roles_for(column)
        if histories := catalog.histories.get(column):
            self.roles = self.roles._replace(user=histories.column)
        self.ranker = Ranker(model, column, catalog.items.get(column))
        self.ids = ItemIds(model.encoder, column, self.ranker.rows)
        self.index: ApproximateIndex | None = None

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

    def id_counts(self, queries: EncodedRows) -> dict[str, tuple[int, int]]:
        """Return the number of unknown ids, and of all ids, in each of the queries' own columns."""
        own = self.roles.item, *self.roles.item_features
        return {
            x: counts
            for x, counts in self._encoder.unknown_ids(queries.ids).items()
            if x not in own
        }

    def candidates(
        self, given: Iterable[Any] | None, rows: int
    ) -> Candidates | list[Candidates] | None:
        """Read the option `candidates`: ids, a list of ids for each of the rows, or None for all.

        It raises `BadOption` if the model cannot rank that set.
        """
        chosen: Candidates | list[Candidates] | None = None
        listed = [] if given is None else as_list(given, "candidates")
        if given is None:
            self._require_ids("candidates", "List the candidates")
        elif not _has_lists(listed):
            chosen = self.ids.among(listed, "candidates")
        elif len(listed) == rows and all(_has_lists([each]) for each in listed):
            chosen = [self.ids.among(each, "candidates", at) for at, each in enumerate(listed)]
        else:
            detail = f"Give ids, or one list of ids for each of the {rows:,} rows."
            raise BadOption(("candidates",), detail)
        count = self.most_candidates(Choice(candidates=chosen))
        if count > MOST_IN_BATCHES and not self.ranker.is_dot_product:
            raise BadOption(
                ("candidates",),
                f"This model scores each pair in turn, and so at most {MOST_IN_BATCHES:,} "
                f"candidates, not {count:,}. List fewer, or train a factorization or a two_tower"
                f"{self._without_trees}.",
            )
        return chosen

    def most_candidates(self, choice: Choice) -> int:
        """Return the most items that one list is chosen from."""
        return max(
            (len(each.rows) for each in choice.candidate_sets), default=len(self.ranker.rows)
        )

    def lists(
        self, rows: Sequence[Row], queries: EncodedRows, choice: Choice
    ) -> Iterator[list[Recommendation]]:
        """Yield the best ids for each row. `queries` is the result of `encode(rows)`."""
        check_k(k := choice.k)
        own = self._seen(rows, queries) if choice.exclude_seen else repeat(_NO_ROWS)
        seen = (np.concatenate([each, choice.excluded]) for each in own)
        weights, given = self._label_weights(choice.rank_by), choice.candidates
        if choice.approximate:
            if given is not None:
                detail = (
                    "Candidates are always ranked exactly. Remove either candidates or approximate."
                )
                raise BadOption(("approximate",), detail)
            ranked = self.ranker.rank_by_index(self.built_index(), queries, k, seen)
        elif isinstance(given, list):
            ranked = chain.from_iterable(
                self.ranker.rank(queries.take(np.array([at])), k, [left_out], each.rows, weights)
                for at, (each, left_out) in enumerate(zip(given, seen, strict=False))
            )
        else:
            ranked = self.ranker.rank(queries, k, seen, given and given.rows, weights)
        sets = given if isinstance(given, list) else repeat(given)
        for (positions, scores), among in zip(ranked, sets, strict=False):
            shown = self._model.predicted(scores) if weights is None else scores
            yield self._listed(positions, shown, among)

    def similar(self, rows: Array, k: int) -> Iterator[list[Recommendation]]:
        """Yield the items nearest to each of those in some table rows. Row 0 gets none."""
        check_k(k)
        self._require_ids("column", "Choose another column")
        for row in rows:
            yield self._listed(*self.ranker.nearest(row, k)) if row else []

    def user_vectors(self, queries: EncodedRows) -> Array:
        """Return the vectors whose products with `item_vectors` give each query's ranking."""
        self._require_vectors("column")
        return self.ranker.user_vectors(queries)

    def item_vectors(self, given: Iterable[Any] | None = None) -> ItemVectors:
        """Return the vectors of all items, or of the given ids that the model knows."""
        self._require_vectors("column")
        if given is not None:
            chosen = self.ids.among(given, "candidates")
            return ItemVectors(chosen.texts, self.ranker.item_vectors(chosen.rows))
        self._require_ids("candidates", "List the candidates")
        return ItemVectors(self.ids.texts(self.ranker.rows), self.ranker.item_vectors())

    def built_index(self) -> ApproximateIndex:
        """Return the approximate index, which the first call builds."""
        if self.index is None:
            self._require_vectors("approximate")
            self._require_ids("approximate", "List candidates instead")
            queries = self.encode(rows := sample_rows(self._model, self.roles))
            seen = [positions_of(each, self.ranker.rows) for each in self._seen(rows, queries)]
            self.index = ApproximateIndex(
                self.ranker.item_vectors(), self.user_vectors(queries), seen
            )
        return self.index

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
            seen = [histories.at(users[index]) if histories and users is not None else _NO_ROWS]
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

    def _listed(
        self, positions: Array, scores: Array, among: Candidates | None = None
    ) -> list[Recommendation]:
        ids = (
            [among.texts[x] for x in positions]
            if among
            else self.ids.texts(self.ranker.rows[positions])
        )
        return [
            Recommendation(id=id_, score=x) for id_, x in zip(ids, scores.tolist(), strict=True)
        ]

    def _require_ids(self, option: str, advice: str) -> None:
        """Raise `BadOption` unless the model knows the ids of all its items."""
        if self.ids.is_hashed:
            raise BadOption(
                (option,),
                f"The ids of {self.roles.item!r} are hashed, so the model does not have their "
                f"texts. {advice}.",
            )
        if self.lacks_items:
            raise BadOption(
                (option,),
                f"{self.roles.item!r} shares its table, and the model does not know which ids are "
                f"its own. {advice}, or download the model with histories.",
            )

    def _require_vectors(self, option: str) -> None:
        if not self.ranker.is_dot_product:
            raise BadOption(
                (option,),
                f"This model's scores for {self.roles.item!r} are no dot product of two vectors. "
                f"Train a factorization, a two_tower or a transformer{self._without_trees}.",
            )

    @property
    def _without_trees(self) -> str:
        return ", without trees" if self._model.blend else ""


def _has_lists(values: Sequence[Any]) -> bool:
    return bool(values) and isinstance(values[0], list | tuple | np.ndarray)
