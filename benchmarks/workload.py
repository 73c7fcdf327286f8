"""The reference workload: a click model over 26 tables, with log-uniform ids."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from rowwise.arrays import Array
from rowwise.encoding.bags import Bags
from rowwise.families.architecture import Architecture, TableShape
from rowwise.families.initial_weights import InitialWeights
from rowwise.families.registry import family_named
from rowwise.families.tasks import BINARY, Scale
from rowwise.settings import parameters, stock
from rowwise.settings.layout import OptimizerLayout
from rowwise.settings.optimizers import SM3Settings, YogiSettings
from rowwise_tasks.data.batches import Batch

HIDDEN_UNITS = (256, 128)
FAMILIES: dict[str, dict[str, Any]] = {
    "factorization": {},
    "mlp": {"hidden_units": HIDDEN_UNITS},
    "dcn": {"hidden_units": HIDDEN_UNITS, "cross_layers": 2, "rank": 64},
    "deepfm": {"hidden_units": HIDDEN_UNITS},
    "dlrm": {"hidden_units": HIDDEN_UNITS},
}
"""The arguments of each model family."""
LEARNING_RATE = 0.05
INITIAL_ACCUMULATOR = 1e-3
RULES = {
    "sparse_adagrad": parameters.AdagradParameters(LEARNING_RATE, INITIAL_ACCUMULATOR),
    "sparse_sgd": parameters.StochasticGradientDescentParameters(1.0),
    "sparse_proximal_adagrad": parameters.ProximalAdagradParameters(0.05, 1e-3, 1e-6, 1e-6),
    "sparse_adam": parameters.AdamParameters(1e-3),
    "sparse_ftrl": parameters.FtrlParameters(0.05, l1_regularization_strength=1e-6),
    "sparse_proximal_yogi": parameters.ProximalYogiParameters(),
    "sparse_momentum": parameters.MomentumParameters(0.1, 0.9),
    "sparse_rmsprop": parameters.RMSPropParameters(1e-3, 0.9, 0.5, 1e-8),
    "sparse_adagrad_momentum": parameters.AdagradMomentumParameters(0.01, 0.9),
    "sm3": SM3Settings(learning_rate=0.01),
    "yogi, lazy": YogiSettings(lazy=True),
}


@dataclass(frozen=True)
class Workload:
    tables: int = 26
    rows: int = 100_000
    width: int = 32
    numeric: int = 13
    batch_size: int = 2048
    bag: int = 1
    """The mean number of ids a feature. A bag holds from half to one and a half times that."""
    family: str = "mlp"

    @property
    def names(self) -> list[str]:
        return [f"t{index:02}" for index in range(self.tables)]

    def architecture(self) -> Architecture:
        tables = {name: TableShape(self.rows, self.width) for name in self.names}
        family = family_named(self.family)(**FAMILIES[self.family])
        return Architecture(family, BINARY, tables, {n: n for n in self.names}, self.numeric)

    def layout(self, rule: str = "sparse_adagrad") -> OptimizerLayout:
        dense = stock.Adagrad(
            learning_rate=LEARNING_RATE, initial_accumulator_value=INITIAL_ACCUMULATOR
        )
        owners = {path: path.split("/")[0] for path in self.architecture().shapes()}
        return OptimizerLayout({"tables": RULES[rule], "dense": dense}, owners)

    def initial_weights(self) -> InitialWeights:
        return InitialWeights(self.architecture(), Scale(0.5, 0.5), 0)

    def initial_arrays(self, prefix: str = "") -> list[Array]:
        """The tables, and then each layer's kernel and bias."""
        read = self.initial_weights()
        return [read(path) for path in self.architecture().shapes() if path.startswith(prefix)]

    def batches(self) -> Iterator[Batch]:
        rng = np.random.default_rng(0)
        scattered = rng.permutation(self.rows).astype(np.int32)
        shape = self.tables, self.batch_size
        while True:
            lengths = rng.integers(self.bag - self.bag // 2, self.bag + self.bag // 2 + 1, shape)
            ranks = (self.rows ** rng.random(lengths.sum())).astype(int) - 1
            numeric = rng.standard_normal((self.batch_size, self.numeric), np.float32)
            # The label depends on the first table, so a step that loses its rows scores worse.
            ends = np.cumsum(lengths[0])
            odd = np.add.reduceat(ranks[: ends[-1]] % 2, ends - lengths[0])
            logits = numeric[:, 0] + 2 * odd / lengths[0] - 1
            labels = (rng.logistic(size=self.batch_size) < logits).astype(np.float32)
            ids = scattered[ranks]
            if self.bag == 1:
                yield Batch(ids.reshape(shape).T.copy(), numeric, labels, self.batch_size)
            else:
                means = np.repeat(1 / lengths, lengths.ravel()).astype(np.float32)
                bags = Bags(ids, means, lengths.astype(np.int32))
                yield Batch(bags, numeric, labels, self.batch_size)
