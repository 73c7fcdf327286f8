"""Finds the best items for encoded rows, by a matrix product or by scoring pairs in batches."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property

import numpy as np

from rowwise.arrays import Array, spans
from rowwise.encoding.encoded_rows import EncodedRows
from rowwise.encoding.numbering import Numbering
from rowwise.families.base import Side, Tower
from rowwise.inference.catalog import Items
from rowwise.inference.index import ApproximateIndex
from rowwise.inference.scorer import Scorer, SideInputs

_SCORES_AT_ONCE = 1 << 23


def top(scores: Array, k: int) -> Array:
    """Return the positions of the k highest scores, best first, leaving out any at -inf.

    Of equal scores, the earlier one comes first.
    """
    # The k-th highest of a sample is no higher than that of all, and leaves few to sort.
    sample = scores[:: max(1, math.isqrt(len(scores) // k))]
    least = np.partition(sample, -k)[-k] if len(sample) > k else -np.inf
    positions = np.flatnonzero(scores >= least if least > -np.inf else scores > -np.inf)
    return positions[np.argsort(-scores[positions], kind="stable")[:k]]


def positions_of(rows: Array, candidates: Array) -> Array:
    """Return where these rows are in the sorted `candidates`, omitting any that are absent."""
    rows = np.asarray(rows, candidates.dtype)  # Or NumPy would convert all the candidates.
    first, last = (np.searchsorted(candidates, rows, side) for side in ("left", "right"))
    return spans(first, last - first)


def top_unseen(scores: Array, candidates: Array, seen: Array, k: int) -> Array:
    """Return the positions of the k best candidates that are not in `seen`.

    `candidates` are sorted rows, and `scores` has their scores. It overwrites the scores of those
    that were seen.
    """
    scores[positions_of(seen, candidates)] = -np.inf
    return top(scores, k)


class Ranker:
    """Ranks the ids of one column, which are called items here."""

    def __init__(self, model: Scorer, column: str, items: Items | None) -> None:
        self._model, self._features = model, items.features if items else None
        self._sides = model.encoder.sides(model.encoder.roles_for(column))
        known = model.encoder.known_in(column)
        is_item = np.append(
            False, known.seen if isinstance(known, Numbering) else np.ones(len(known))
        )
        # A table may serve other columns too.
        self.rows = np.flatnonzero(is_item * (items.is_known if items else 1)).astype(np.int32)
        """The rows that may be recommended."""
        self._towers = self._sides_as_trained()

    @property
    def is_dot_product(self) -> bool:
        """Whether all items can be scored with one matrix product."""
        return self._towers is not None

    def rank(
        self,
        queries: EncodedRows,
        k: int,
        seen: Iterable[Array],
        candidates: Array | None = None,
        label_weights: Array | None = None,
    ) -> Iterator[tuple[Array, Array]]:
        """Yield each query's best items, as positions in `candidates`, and their scores.

        Args:
            queries: The encoded rows to rank for.
            k: The most items in a list.
            seen: For each query, the table rows to leave out.
            candidates: The sorted table rows to choose from. The default is `rows`.
            label_weights: With several labels, a score is this weighted sum of their predictions.
        """
        rows = self.rows if candidates is None else candidates
        if not len(rows):
            each: Iterable[tuple[Array, float]] = [(np.empty(0), 0.0)] * len(queries)
        elif self._towers:
            each = self._products(
                queries, self._all_items if candidates is None else self._items(rows)
            )
        else:
            each = self._in_batches(queries, rows, label_weights)
        for (scores, offset), excluded in zip(each, seen, strict=False):
            positions = top_unseen(scores, rows, excluded, k)
            yield positions, scores[positions].astype(np.float64) + offset

    def rank_by_index(
        self, index: ApproximateIndex, queries: EncodedRows, k: int, seen: Iterable[Array]
    ) -> Iterator[tuple[Array, Array]]:
        """Yield the same as `rank`, from an index of `item_vectors`."""
        if len(queries) == 1:
            inputs = self._query_inputs(queries, self.query_side, np.arange(1))
            users = self._model.tower_of_one(self.query_side, *inputs)
        else:
            users = self._users(queries)
        for vector, offset, excluded in zip(_with_ones(users), users.offsets, seen, strict=False):
            positions, scores = index.search(vector, k, positions_of(excluded, self.rows))
            yield positions, scores.astype(np.float64) + offset

    def nearest(self, row: int, k: int) -> tuple[Array, Array]:
        """Return the positions of the k items most like the one in a table row, and the cosines."""
        vectors, norms = self._directions
        (own,) = positions_of(np.array([row], np.int32), self.rows)
        cosines = np.clip(vectors @ (vectors[own] / norms[own]) / norms, -1, 1)
        cosines[own] = -np.inf
        positions = top(cosines, k)
        return positions, cosines[positions]

    def user_vectors(self, queries: EncodedRows) -> Array:
        """Return the queries' vectors, each with a last 1 that picks up an item's offset."""
        return (
            _with_ones(self._users(queries)) if len(queries) else self.item_vectors(self.rows[:0])
        )

    def item_vectors(self, rows: Array | None = None) -> Array:
        """Return the vectors of all items, or of some table rows, each ending in its offset."""
        if rows is not None and not len(rows):  # Only a computed vector shows the width.
            return self.item_vectors(np.zeros(1, np.int32))[:0]
        return np.hstack(self._all_items if rows is None else self._items(rows))

    @property
    def query_side(self) -> Side:
        """The inputs that a user's vector is made from. It needs `is_dot_product`."""
        assert self._towers
        return self._towers[0]

    @property
    def nbytes(self) -> int:
        """The memory of the vectors that have been computed and kept so far."""
        kept = (x for name in ("_all_items", "_directions") for x in vars(self).get(name, ()))
        return sum({id(array): array.nbytes for array in kept}.values())

    def towers(self, queries: EncodedRows) -> tuple[Tower, Tower]:
        """Return the towers of the queries and of all items. It needs `is_dot_product`."""
        return self._users(queries), self._all_items

    def _sides_as_trained(self) -> tuple[Side, Side] | None:
        """Return the query's side and the item's, or None if a score is not their dot product."""
        architecture = self._model.architecture
        if self._model.blend or not architecture.family.has_towers or not self._sides[0].features:
            return None
        if not architecture.has_fixed_sides:
            return self._sides
        assert architecture.sides
        for query, item in (architecture.sides, architecture.sides[::-1]):
            if item[1:] == self._sides[1][1:]:
                return query, item
        return None

    @cached_property
    def _all_items(self) -> Tower:
        return self._items(self.rows)

    @cached_property
    def _directions(self) -> tuple[Array, Array]:
        """The vectors by which items are compared, and their norms."""
        if self._towers:
            vectors = self._all_items.vectors
        else:
            vectors = self._model.table("embeddings", self._sides[1].features[0])[self.rows]
        return vectors, np.maximum(np.linalg.norm(vectors, axis=1), 1e-30)

    def _users(self, queries: EncodedRows) -> Tower:
        side = self.query_side
        return self._tower(
            side, lambda x: self._query_inputs(queries, side, x), np.arange(len(queries))
        )

    def _items(self, rows: Array) -> Tower:
        assert self._towers
        return self._tower(self._towers[1], self._item_inputs, rows)

    def _tower(self, side: Side, inputs_of: Callable[[Array], SideInputs], rows: Array) -> Tower:
        count, vectors = self._model.rows_at_once, np.empty((0, 0), "f")
        offsets = np.empty((len(rows), 1), "f")
        for first in range(0, len(rows), count):
            span = slice(first, first + count)
            some, offsets[span] = self._model.tower(side, *inputs_of(rows[span]))
            if not first:  # Only now is the towers' width known.
                vectors = np.empty((len(rows), some.shape[1]), "f")
            vectors[span] = some
        return Tower(vectors, offsets)

    def _products(self, queries: EncodedRows, items: Tower) -> Iterator[tuple[Array, float]]:
        """Yield each query's scores for all items, and the offset that is still to be added."""
        users = self._users(queries)
        count = max(1, _SCORES_AT_ONCE // len(items.vectors))
        for first in range(0, len(queries), count):
            scores = users.vectors[first : first + count] @ items.vectors.T
            scores += items.offsets.T
            yield from zip(scores, users.offsets[first : first + count, 0].tolist(), strict=True)

    def _in_batches(
        self, queries: EncodedRows, rows: Array, label_weights: Array | None
    ) -> Iterator[tuple[Array, float]]:
        """Yield the same as `_products`, by running the model on every (query, item) pair."""
        pairs = self._model.rows_at_once
        count = max(1, pairs // len(rows))
        for first in range(0, len(queries), count):
            group = np.arange(first, min(first + count, len(queries)))
            scores = [
                self._pair_scores(queries, np.repeat(group, len(some)), np.tile(some, len(group)))
                for some in np.split(rows, range(pairs, len(rows), pairs))
            ]
            if label_weights is not None:
                scores = [self._model.predicted(each) @ label_weights for each in scores]
            yield from (
                (each, 0.0) for each in np.hstack([x.reshape(len(group), -1) for x in scores])
            )

    def _pair_scores(self, queries: EncodedRows, positions: Array, rows: Array) -> Array:
        user, item = self._sides
        (of_user, numbers), (of_item, own) = (
            self._query_inputs(queries, user, positions),
            self._item_inputs(rows),
        )
        activations = {
            part: _in_order([*user.features, *item.features], [*of_user[part], *of_item[part]])
            for part in of_item
        }
        numeric = np.hstack([numbers, own])[:, np.argsort([*user.numeric, *item.numeric])]
        return self._model.score_activations(activations, numeric)

    def _query_inputs(self, queries: EncodedRows, side: Side, positions: Array) -> SideInputs:
        activations = {
            part: [queries.look_up(self._model.table(part, i), i, positions) for i in side.features]
            for part in self._model.input_parts
        }
        return activations, queries.numeric[positions][:, list(side.numeric)]

    def _item_inputs(self, rows: Array) -> SideInputs:
        return self._model.item_inputs(self._sides[1], self._features, rows)


def _in_order(positions: Sequence[int], values: Sequence[Array]) -> list[Array]:
    return [values[index] for index in np.argsort(positions)]


def _with_ones(users: Tower) -> Array:
    return np.hstack([users.vectors, np.ones_like(users.offsets)])
