"""The reference workload: a click model over 26 tables, with log-uniform ids."""

from dataclasses import dataclass

import numpy as np

from rowwise.settings.models import Architecture, Mlp, Table
from rowwise_tasks.data.batches import Batch


@dataclass(frozen=True)
class Workload:
    tables: int = 26
    rows: int = 100_000
    width: int = 32
    numeric: int = 13
    hidden_units: tuple[int, ...] = (256, 128)
    batch_size: int = 2048
    learning_rate: float = 0.05
    initial_accumulator: float = 1e-3

    def architecture(self) -> Architecture:
        names = [f"t{index:02}" for index in range(self.tables)]
        tables = {name: Table(self.rows, self.width) for name in names}
        family = Mlp(hidden_units=self.hidden_units)
        return Architecture(family, "binary", tables, {name: name for name in names}, self.numeric)

    def batches(self, count: int) -> list[Batch]:
        rng = np.random.default_rng(0)
        scattered = rng.permutation(self.rows).astype(np.int32)
        batches = []
        for _ in range(count):
            ranks = (self.rows ** rng.random((self.batch_size, self.tables))).astype(int) - 1
            numeric = rng.standard_normal((self.batch_size, self.numeric), np.float32)
            logits = numeric[:, 0] + 2 * (ranks[:, 0] % 2) - 1
            labels = (rng.logistic(size=self.batch_size) < logits).astype(np.float32)
            batches.append(Batch(scattered[ranks], numeric, labels, self.batch_size))
        return batches
