"""A trained model: its encoder and its weights."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from keras import ops

from rowwise.models import families
from rowwise.models.encoder import Array, Encoder
from rowwise.settings.models import Architecture


@dataclass(frozen=True, eq=False)
class TrainedModel:
    architecture: Architecture
    encoder: Encoder
    weights: Mapping[str, Array]
    """By logical name."""

    def predict(self, ids: Array, numeric: Array) -> list[float]:
        """For encoded rows: a probability or, in a regression, a value on the label's scale."""
        family = self.architecture.family

        def look_up(part: str) -> Any:
            tables = enumerate(self.architecture.features.values())
            found = [self.weights[f"tables/{name}/{part}"][ids[:, i]] for i, name in tables]
            return ops.concatenate(found, axis=1)

        dense = {
            path: ops.convert_to_tensor(self.weights[path])
            for path in self.architecture.dense_shapes()
        }
        inputs = families.Inputs(numeric, **{part: look_up(part) for part in family.table_parts})
        scores = ops.convert_to_numpy(families.score(family, dense, inputs)).astype(np.float64)
        if self.architecture.task == "binary":
            return np.exp(-np.logaddexp(0, -scores)).tolist()
        return (self.encoder.label.mean + self.encoder.label.stddev * scores).tolist()
