"""The dense part of the model, for the contenders on PyTorch."""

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
    """The first kernel is in two parts, so that rows and numbers need no joining."""

    def __init__(self, workload: Workload, device: str = "cpu") -> None:
        first, *others = workload.initial_arrays("dense/")
        arrays = *np.split(first, [-workload.numeric]), *others
        self.weights = [torch.tensor(array, device=device, requires_grad=True) for array in arrays]
        # Not every release can fuse Adagrad on a GPU. There the default takes all weights at once.
        self.optimizer = adagrad(self.weights, fused=True if device == "cpu" else None)

    def loss(self, rows: Tensor, numeric: Tensor, labels: Tensor) -> Tensor:
        weights = self.weights
        x = torch.addmm(weights[2], numeric, weights[1]).addmm_(rows, weights[0])
        for kernel, bias in zip(weights[3::2], weights[4::2], strict=True):
            x = torch.addmm(bias, x.relu_(), kernel)
        return functional.binary_cross_entropy_with_logits(x[:, 0], labels)
