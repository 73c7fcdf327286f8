"""PyTorch's own sparse embeddings and Adagrad."""

import time
from collections.abc import Sequence

import numpy as np
import torch

from benchmarks.contenders import Round
from benchmarks.contenders.torch_layers import DenseLayers, adagrad
from benchmarks.gpu.devices import MATMUL_PRECISION, TORCH_NAMES, Device, require_on
from benchmarks.workload import Workload
from rowwise_tasks.data.batches import Batch


def epoch(workload: Workload, threads: int, device: Device) -> Round:
    """All tables are stacked in one, for one lookup and one update a step.

    As under `fit`, each batch is copied from the host, and the loss is read only at the end.
    """
    torch.set_float32_matmul_precision(MATMUL_PRECISION)
    place = TORCH_NAMES[device]
    stacked = torch.from_numpy(np.concatenate(workload.initial_arrays("tables/"))).to(place)
    table = torch.nn.EmbeddingBag.from_pretrained(stacked, freeze=False, mode="sum", sparse=True)
    dense, sparse = DenseLayers(workload, place), adagrad(table.parameters())
    first_rows = torch.arange(workload.tables, device=place) * workload.rows
    one_each = torch.arange(workload.tables * workload.batch_size, device=place)

    def train(batch: Batch) -> torch.Tensor:
        ids, numeric, labels = (torch.from_numpy(x).to(place, non_blocking=True) for x in batch[:3])
        rows = table((ids + first_rows).ravel(), one_each)
        loss = dense.loss(rows.view(workload.batch_size, -1), numeric, labels)
        loss.backward()
        for optimizer in (dense.optimizer, sparse):
            optimizer.step()
            optimizer.zero_grad()
        return loss.detach()

    def now() -> float:
        if device == "gpu":
            torch.cuda.synchronize()
        return time.perf_counter()

    def run(batches: Sequence[Batch]) -> tuple[list[float], float]:
        start = now()
        losses = [train(batch) for batch in batches]
        seconds = now() - start
        held = table.weight, sparse.state[table.weight]["sum"], *dense.weights
        require_on(place, {tensor.device.type for tensor in held})
        return [seconds / len(batches)], torch.stack(losses).mean().item()

    return run
