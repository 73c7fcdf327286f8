"""PyTorch with FBGEMM's table-batched embeddings, the kernel of TorchRec."""

import numpy as np
import torch
from fbgemm_gpu import split_table_batched_embeddings_ops_training as batched
from fbgemm_gpu.split_embedding_configs import EmbOptimType

from benchmarks.contenders import Round, step_by_step
from benchmarks.contenders.torch_layers import DenseLayers
from benchmarks.workload import INITIAL_ACCUMULATOR, LEARNING_RATE, Workload
from rowwise.encoding.bags import Bags
from rowwise_tasks.data.batches import Batch


def _tables(workload: Workload) -> torch.nn.Module:
    """Make the tables. A bias shares its embedding's row, whose width must be a multiple of 4."""
    width = workload.width + 4 * workload.architecture().family.has_biases
    place = batched.EmbeddingLocation.HOST, batched.ComputeDevice.CPU
    tables = batched.SplitTableBatchedEmbeddingBagsCodegen(
        [(workload.rows, width, *place)] * workload.tables,
        optimizer=EmbOptimType.EXACT_ADAGRAD,
        learning_rate=LEARNING_RATE,
        eps=0.0,
        stochastic_rounding=False,
        bounds_check_mode=batched.BoundsCheckMode.NONE,
        pooling_mode=batched.PoolingMode.SUM if workload.bag == 1 else batched.PoolingMode.MEAN,
    )
    read = workload.initial_weights()
    for table, name in zip(tables.split_embedding_weights(), workload.names, strict=True):
        table.zero_()[:, : workload.width] = torch.from_numpy(read(f"tables/{name}/embeddings"))
    for (accumulator,) in tables.split_optimizer_states():
        accumulator.fill_(INITIAL_ACCUMULATOR)
    return tables


def step(workload: Workload, threads: int, compiled: bool) -> Round:
    """Both optimizers are fused, ids go unchecked, and the first layer joins no inputs."""
    torch.set_num_threads(threads)
    tables, dense = _tables(workload), DenseLayers(workload)
    forward = torch.compile(dense.loss) if compiled else dense.loss
    one_each = torch.arange(workload.tables * workload.batch_size + 1)

    def train(batch: Batch) -> float:
        if isinstance(batch.ids, Bags):
            ids = batch.ids.ids
            offsets = torch.from_numpy(np.cumsum(np.append(0, batch.ids.lengths)))
        else:
            ids, offsets = batch.ids.T.ravel(), one_each
        rows = tables(torch.from_numpy(ids).long(), offsets)
        loss = forward(rows, torch.from_numpy(batch.numeric), torch.from_numpy(batch.labels))
        dense.optimizer.zero_grad()
        loss.backward()
        dense.optimizer.step()
        return loss.item()

    return step_by_step(train)
