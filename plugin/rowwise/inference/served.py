"""A trained model as a server holds it: compiled, and with a known size."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from rowwise.arrays import Array
from rowwise.inference.scorer import Activations, joined
from rowwise.inference.trained import TrainedModel

BATCH = 64
"""The number of rows that the compiled model takes."""
_COMPILED_BYTES = 8 << 20
"""A generous guess at the memory of a compiled model, so that tiny models have a cost too."""


@dataclass(frozen=True, eq=False, repr=False)
class ServedModel(TrainedModel):
    """A model that predicts in compiled batches of one size, on TensorFlow or JAX.

    A matrix product rounds differently for different shapes. With one shape, a row's prediction has
    the same bits whichever rows it is scored with.
    """

    @classmethod
    def of(cls, model: TrainedModel) -> Self:
        """Compile a model, so that its first request does not have to."""
        served, encoder = cls.copy_of(model), model.encoder
        blank = dict.fromkeys(encoder.columns_of([*encoder.features, *encoder.numeric]))
        served.scores(served.encode([blank | {(encoder.roles and encoder.roles.user) or "": None}]))
        return served

    @property
    def nbytes(self) -> int:
        """The model's memory, with the vectors and indexes that have been built so far."""
        trees = self.blend.trees.to_arrays() if self.blend else {}
        stored = self.weights, self.encoder.to_arrays(), self.catalog.to_arrays(), trees
        kept = [x for each in list(self._recommenders.values()) for x in (each.ranker, each.index)]
        arrays = (array for group in stored for array in group.values())
        return _COMPILED_BYTES + sum(x.nbytes for x in (*arrays, *filter(None, kept)))

    def _forward(self, activations: Activations, numeric: Array) -> Array:
        arrays, scores = joined(activations, numeric), []
        for first in range(0, len(numeric), BATCH):
            batch = {name: np.zeros((BATCH, x.shape[1]), np.float32) for name, x in arrays.items()}
            for name, array in arrays.items():
                batch[name][: len(numeric) - first] = array[first : first + BATCH]
            scores.append(self._run_compiled(None, batch))
        return np.concatenate(scores)
