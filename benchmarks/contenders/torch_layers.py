"""The dense part of each model family, for the contenders on PyTorch."""

from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from benchmarks.workload import INITIAL_ACCUMULATOR, LEARNING_RATE, Workload


def adagrad(weights: Iterable[Tensor], fused: bool | None = None) -> torch.optim.Adagrad:
    return torch.optim.Adagrad(
        weights, LEARNING_RATE, initial_accumulator_value=INITIAL_ACCUMULATOR, fused=fused
    )


class DenseLayers:
    """A family's dense weights and their optimizer, and its loss as a function of the rows."""

    def __init__(self, workload: Workload, device: str = "cpu") -> None:
        read, shapes = workload.initial_weights(), workload.architecture().dense_shapes()
        arrays = {path.removeprefix("dense/"): read(path) for path in shapes}
        if workload.family in ("mlp", "deepfm"):  # Rows and numbers then need no joining.
            parts = np.split(arrays.pop("hidden_0/kernel"), [-workload.numeric])
            arrays["hidden_0/rows"], arrays["hidden_0/numbers"] = parts
        self._named = {
            name: torch.tensor(array, device=device, requires_grad=True)
            for name, array in arrays.items()
        }
        self.weights, self._workload = list(self._named.values()), workload
        # Not every release can fuse Adagrad on a GPU. There the default takes all weights at once.
        self.optimizer = adagrad(self.weights, fused=True if device == "cpu" else None)

    def loss(self, rows: Tensor, numeric: Tensor, labels: Tensor) -> Tensor:
        """Return the mean loss. In a family with biases, each id's bias follows its embedding."""
        scores = getattr(self, f"_{self._workload.family}")(rows, numeric)
        return functional.binary_cross_entropy_with_logits(scores[:, 0], labels)

    def _mlp(self, rows: Tensor, numeric: Tensor) -> Tensor:
        w = self._named
        x = torch.addmm(w["hidden_0/bias"], numeric, w["hidden_0/numbers"])
        return self._layers(x.addmm_(rows, w["hidden_0/rows"]).relu_(), "hidden_1", "output")

    def _factorization(self, rows: Tensor, numeric: Tensor) -> Tensor:
        vectors, linear = self._vectors_and_linear_term(rows, numeric)
        pairs = vectors.sum(1).square() - vectors.square().sum(1)
        return pairs.sum(1, keepdim=True) / 2 + linear + self._named["output/bias"]

    def _deepfm(self, rows: Tensor, numeric: Tensor) -> Tensor:
        vectors, linear = self._vectors_and_linear_term(rows, numeric)
        vectors, factors = vectors.contiguous(), self._named["numeric/factors"]
        total = torch.addmm(vectors.sum(1), numeric, factors)
        squares = torch.addmm(vectors.square().sum(1), numeric.square(), factors.square())
        pairs = (total.square() - squares).sum(1, keepdim=True) / 2
        return pairs + linear + self._mlp(vectors.flatten(1), numeric)

    def _dcn(self, rows: Tensor, numeric: Tensor) -> Tensor:
        x = first = torch.cat([rows, numeric], 1)
        for layer in ("cross_0", "cross_1"):
            low = x @ self._named[f"{layer}/down/kernel"]
            x = torch.addcmul(x, first, self._layers(low, layer))
        deep = self._layers(first, "hidden_0", "hidden_1").relu_()
        of_cross, of_deep = self._named["output/kernel"].split([x.shape[1], deep.shape[1]])
        return torch.addmm(self._named["output/bias"], x, of_cross).addmm_(deep, of_deep)

    def _dlrm(self, rows: Tensor, numeric: Tensor) -> Tensor:
        dense = self._layers(numeric, "bottom_0", "bottom_1").relu_()
        count = self._workload.tables + 1
        vectors = torch.cat([dense, rows], 1).view(len(rows), count, -1)
        below, beside = torch.tril_indices(count, count, -1)
        pairs = torch.bmm(vectors, vectors.mT).flatten(1).index_select(1, below * count + beside)
        return self._layers(torch.cat([dense, pairs], 1), "hidden_0", "hidden_1", "output")

    def _vectors_and_linear_term(self, rows: Tensor, numeric: Tensor) -> tuple[Tensor, Tensor]:
        rows = rows.view(len(rows), self._workload.tables, -1)
        vectors, rest = rows.split([self._workload.width, rows.shape[2] - self._workload.width], 2)
        return vectors, torch.addmm(rest[:, :, :1].sum(1), numeric, self._named["numeric/kernel"])

    def _layers(self, x: Tensor, *layers: str) -> Tensor:
        """Run fully connected layers, with a ReLU between two and none after the last."""
        for index, layer in enumerate(layers):
            kernel, bias = self._named[f"{layer}/kernel"], self._named[f"{layer}/bias"]
            x = torch.addmm(bias, x.relu_() if index else x, kernel)
        return x
