"""Plain PyTorch training loops, with PyTorch's own sparse embeddings or with Rowwise's.

As under `fit`, each batch is copied from the host, and the loss is read only at the end.
"""

import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from benchmarks.contenders import Round
from benchmarks.contenders.torch_layers import DenseLayers, adagrad
from benchmarks.gpu.devices import MATMUL_PRECISION, TORCH_NAMES, Device, require_on
from benchmarks.workload import INITIAL_ACCUMULATOR, LEARNING_RATE, Workload
from rowwise_tasks.data.batches import Batch


class _Tables(NamedTuple):
    look_up: Callable[[Tensor], Tensor]
    """Maps a matrix of ids to their rows, example by example."""
    update: Callable[[], None]
    weights: list[Tensor]


def _with_adagrad(look_up: Callable[[Tensor], Tensor], weights: list[Tensor]) -> _Tables:
    optimizer = adagrad(weights)

    def update() -> None:
        optimizer.step()
        optimizer.zero_grad()

    return _Tables(look_up, update, weights)


def _one_bag(workload: Workload, place: str) -> _Tables:
    """Stack all the tables in one `EmbeddingBag`, for one lookup and one update a step."""
    stacked = torch.from_numpy(np.concatenate(workload.initial_arrays("tables/"))).to(place)
    table = torch.nn.EmbeddingBag.from_pretrained(stacked, freeze=False, mode="sum", sparse=True)
    first_rows = torch.arange(workload.tables, device=place) * workload.rows
    one_each = torch.arange(workload.tables * workload.batch_size, device=place)
    return _with_adagrad(lambda ids: table((ids + first_rows).ravel(), one_each), [table.weight])


def _embeddings(workload: Workload, place: str) -> _Tables:
    """Give each table an `Embedding(sparse=True)` of its own."""
    tables = [
        torch.nn.Embedding.from_pretrained(torch.tensor(x, device=place), False, sparse=True)
        for x in workload.initial_arrays("tables/")
    ]
    return _with_adagrad(
        lambda ids: torch.cat([table(own) for table, own in zip(tables, ids.T, strict=True)], 1),
        [table.weight for table in tables],
    )


def _rowwise(workload: Workload, place: str) -> _Tables:
    """Use a stacked `EmbeddingCollection` and a `SparseOptimizer`."""
    import rowwise
    from benchmarks.contenders.keras_models import collection

    (layer := collection(workload, stacked=True)).build()
    layer.set_weights([np.concatenate(workload.initial_arrays("tables/"))])
    rule = rowwise.AdagradParameters(LEARNING_RATE, INITIAL_ACCUMULATOR)
    optimizer, (table,) = rowwise.SparseOptimizer(rule), layer.weights

    def update() -> None:
        with torch.no_grad():
            optimizer.apply([table.value.grad], [table])
        table.value.grad = None

    return _Tables(lambda ids: layer(ids, training=True), update, [table.value])


_TABLES = {"EmbeddingBag": _one_bag, "Embedding": _embeddings, "rowwise": _rowwise}


def epoch(workload: Workload, threads: int, device: Device, tables: str) -> Round:
    torch.set_float32_matmul_precision(MATMUL_PRECISION)
    place = TORCH_NAMES[device]
    sparse, dense = _TABLES[tables](workload, place), DenseLayers(workload, place)

    def train(batch: Batch) -> Tensor:
        ids, numeric, labels = (torch.from_numpy(x).to(place, non_blocking=True) for x in batch[:3])
        loss = dense.loss(sparse.look_up(ids).view(workload.batch_size, -1), numeric, labels)
        loss.backward()
        dense.optimizer.step()
        dense.optimizer.zero_grad()
        sparse.update()
        return loss.detach()

    def now() -> float:
        if device == "gpu":
            torch.cuda.synchronize()
        return time.perf_counter()

    def run(batches: Sequence[Batch]) -> tuple[list[float], float]:
        start = now()
        losses = [train(batch) for batch in batches]
        seconds = now() - start
        require_on(place, {tensor.device.type for tensor in (*sparse.weights, *dense.weights)})
        return [seconds / len(batches)], torch.stack(losses).mean().item()

    return run
