"""Computes a model's scores for rows that are already encoded."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property
from importlib import import_module
from typing import Any, Literal, Self

import numpy as np

from rowwise.arrays import Array, power_of_two_above
from rowwise.encoding.encoded_rows import EncodedRows
from rowwise.encoding.encoder import Encoder
from rowwise.families.architecture import Architecture, InputPart
from rowwise.families.base import Side, Tower
from rowwise.families.calibration import Calibration
from rowwise.inference.catalog import Catalog
from rowwise.inference.compiled import Batch, compiled
from rowwise.inference.trees import Blend, blended

_FLOATS_AT_ONCE = 1 << 22

Part = InputPart | Literal["statistics"]
"""Something that is looked up for each id input. The `statistics` are for the trees."""
Activations = Mapping[Part, Sequence[Array]]
"""The looked-up rows of each input, for each of `Scorer.input_parts`."""
SideInputs = tuple[Activations, Array]
"""One side's activations and numeric inputs."""


def joined(activations: Activations, numeric: Array) -> dict[str, Array]:
    """Return a batch as the arrays that a network takes, by the names of their arguments."""
    arrays: dict[str, Array] = {
        part: np.concatenate(x, axis=1) for part, x in activations.items() if part != "statistics"
    }
    return arrays | {"numeric": numeric}


@dataclass(frozen=True, eq=False, repr=False)
class Scorer:
    """A model's weights and forward pass, on whichever Keras backend is active."""

    architecture: Architecture
    encoder: Encoder
    weights: Mapping[str, Array]
    """Every variable's value, by logical name."""
    catalog: Catalog = field(default_factory=Catalog)
    calibration: Calibration = field(default_factory=Calibration, kw_only=True)
    blend: Blend | None = field(default=None, kw_only=True)
    """The model's boosted trees, if it has any."""
    _compiled: dict[Side | None, Callable[[Batch], Array]] = field(default_factory=dict, init=False)

    @classmethod
    def copy_of(cls, model: "Scorer") -> Self:
        """Return a scorer of this class that shares a model's arrays, but none of its caches."""
        return cls(**{each.name: getattr(model, each.name) for each in fields(Scorer) if each.init})

    @property
    def input_parts(self) -> tuple[Part, ...]:
        """What is looked up for each id input."""
        own = self.architecture.input_parts
        return (*own, "statistics") if self.blend else own

    @property
    def rows_at_once(self) -> int:
        """The batch size that keeps a batch's embeddings within a fixed amount of memory."""
        return max(1, _FLOATS_AT_ONCE // self.architecture.embedded_width)

    @property
    def baseline_score(self) -> Any:
        """The score that predicts the mean label. It replaces any score that is not finite."""
        return self.architecture.task.baseline_score(self.encoder.label)

    def scores(self, rows: EncodedRows) -> Array:
        """Return each row's score: a logit or a standardized label, before calibration."""
        task, inputs = self.architecture.task, range(len(self.architecture.features))
        scores = np.empty((len(rows), len(task.labels)) if task.has_heads else len(rows))
        for first in range(0, len(rows), self.rows_at_once):
            span = slice(first, first + self.rows_at_once)
            activations = {
                part: [rows.look_up(self.table(part, index), index, span) for index in inputs]
                for part in self.input_parts
            }
            scores[span] = self.score_activations(activations, rows.numeric[span])
        return scores

    def score_activations(self, activations: Activations, numeric: Array) -> Array:
        """Return the scores of one batch whose embeddings are already looked up."""
        scores = self._forward(activations, numeric)[: len(numeric)]
        # Far outliers can overflow a deep model.
        scores = np.where(np.isfinite(scores), scores.astype(np.float64), self.baseline_score)
        if not (self.blend and any(self.blend.weights)):
            return scores
        of_trees = self.blend.trees.scores(
            np.hstack(activations["statistics"]), numeric, self.encoder
        )
        return blended(scores, of_trees, self.blend.weights)

    def tower(self, side: Side, activations: Activations, numeric: Array) -> Tower:
        """Return one side's vectors and offsets for one batch, as NumPy arrays."""
        ops, inputs = self._ops, self._tensors(activations, numeric)
        tower = self.architecture.tower(ops, self._dense, side, **inputs)
        return Tower(*(ops.convert_to_numpy(x)[: len(numeric)] for x in tower))

    def tower_of_one(self, side: Side, activations: Activations, numeric: Array) -> Tower:
        """Return the same as `tower` for a single row, several times faster, by compiling it."""
        both = self._run_compiled(side, joined(activations, numeric))
        return Tower(both[:, :-1], both[:, -1:])

    def predicted(self, scores: Array) -> Array:
        """Convert scores to calibrated probabilities, or to values on the label's scale."""
        return self.architecture.task.link(np, self.calibration(scores), self.encoder.label)

    def predictions(self, scores: Array) -> list[Any]:
        """Return what `predicted` does as users see it. Several labels give a dict for each row."""
        task, values = self.architecture.task, self.predicted(scores).tolist()
        return (
            [dict(zip(task.labels, x, strict=True)) for x in values] if task.has_heads else values
        )

    def table(self, part: str, index: int) -> Array:
        """Return the matrix in which input `index` looks up one of `input_parts`."""
        name = self._tables[index]
        if self.blend and part == "statistics":
            nothing = np.empty((self.architecture.tables[name].rows, 0), np.float32)
            return self.blend.trees.statistics.get(self._inputs[index], nothing)
        if part == "presence":
            return np.broadcast_to(np.float32(1), (self.architecture.tables[name].rows, 1))
        if (
            part == "embeddings"
            and index >= len(self._tables) - self.architecture.described_history
        ):
            return self.history_vectors
        return self.weights[f"tables/{name}/{part}"]

    def item_inputs(self, side: Side, features: EncodedRows | None, rows: Array) -> SideInputs:
        """Return the inputs of the items in some table rows, whose stored `features` are given."""
        own, *others = side.features

        def described(part: str) -> Iterator[Array]:
            for position, index in enumerate(others):
                assert features is not None
                yield features.look_up(self.table(part, index), position, rows)

        parts = self.input_parts
        activations = {part: [self.table(part, own)[rows], *described(part)] for part in parts}
        return activations, np.empty((len(rows), 0), "f") if features is None else features.numeric[
            rows
        ]

    @cached_property
    def history_vectors(self) -> Array:
        """The item tower's vector for each row of its table, as a sequential family reads them."""
        assert self.architecture.sides and self.encoder.roles
        side, items = self.architecture.sides[1], self.catalog.items[self.encoder.roles.item]
        rows, features = np.arange(len(items.counts)), items.features
        pieces = np.split(rows, range(self.rows_at_once, len(rows), self.rows_at_once))
        towers = (self.tower(side, *self.item_inputs(side, features, some)) for some in pieces)
        return np.concatenate([tower.vectors for tower in towers])

    @cached_property
    def _inputs(self) -> list[str]:
        return list(self.architecture.features)

    @cached_property
    def _tables(self) -> list[str]:
        return list(self.architecture.features.values())

    @property
    def _ops(self) -> Any:
        return import_module("keras").ops  # The API writes model files, and must not load it.

    @cached_property
    def _dense(self) -> dict[str, Any]:
        paths = self.architecture.dense_shapes()
        return {path: self._ops.convert_to_tensor(self.weights[path]) for path in paths}

    def _run_compiled(self, side: Side | None, batch: Batch) -> Array:
        """Compute a batch's scores, or a side's vectors and offsets. Its shapes must never vary."""
        if side not in self._compiled:
            model = self.architecture  # Using `self` would make a cycle, which keeps the tables.

            def forward(ops: Any, dense: Any, inputs: Any) -> Any:
                if side is None:
                    return model.score(ops, dense, **inputs)
                return ops.concatenate(list(model.tower(ops, dense, side, **inputs)), axis=1)

            self._compiled[side] = compiled(forward, self._dense, batch)
        return self._compiled[side](batch)

    def _forward(self, activations: Activations, numeric: Array) -> Array:
        """Run the model on one batch. The result may have further rows, of padding."""
        ops, inputs = self._ops, self._tensors(activations, numeric)
        return ops.convert_to_numpy(self.architecture.score(ops, self._dense, **inputs))

    def _tensors(self, activations: Activations, numeric: Array) -> dict[str, Any]:
        arrays = joined(activations, numeric)
        if import_module("keras").backend.backend() == "jax":
            # JAX compiles each op for each shape, so the rows are padded to one of a few counts.
            count = len(numeric)
            extra = max(count, min(power_of_two_above(max(count, 16)), self.rows_at_once)) - count
            arrays = {name: np.pad(array, ((0, extra), (0, 0))) for name, array in arrays.items()}
        return {name: self._ops.convert_to_tensor(array) for name, array in arrays.items()}
