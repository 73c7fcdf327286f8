"""The XLA step as a job runs it on a device, and its dense part alone."""

import hashlib
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path

import keras
import numpy as np
from keras import ops

from benchmarks.contenders import Round
from benchmarks.workload import Workload
from rowwise.backends.portable import Tensor
from rowwise_tasks.data.batches import Batch
from rowwise_tasks.training.model.stacks import plan_stacks
from rowwise_tasks.training.model.variables import Variables
from rowwise_tasks.training.runtime_api.active import runtime
from rowwise_tasks.training.runtime_api.base import NewVariables
from rowwise_tasks.training.step.learner import Learner
from rowwise_tasks.training.step.objective import Objective
from rowwise_tasks.training.step.windows import Pipeline


def _timed(train: Callable[[Sequence[Batch]], list[float]]) -> Round:
    def run(batches: Sequence[Batch]) -> tuple[list[float], float]:
        began = time.perf_counter()
        losses = train(batches)
        return [(time.perf_counter() - began) / len(batches)], float(np.mean(losses))

    return run


def step(workload: Workload, threads: int, device: str, digest_to: str | None = None) -> Round:
    """From batches in the host's memory to their losses there.

    Args:
        digest_to: A file that gets the digest of the weights and slots after the first round.
    """
    model = workload.architecture(), workload.layout(), workload.initial_weights()
    learner, files = Learner(*model, runtime.device(device)), [digest_to] if digest_to else []

    def train(batches: Sequence[Batch]) -> list[float]:
        outcomes = [outcome for batch in batches for outcome in learner.submit(batch)]
        outcomes += learner.drain()
        if files:
            Path(files.pop()).write_text(_digest(learner))
        return [outcome.loss for outcome in outcomes]

    return _timed(train)


def _digest(learner: Learner) -> str:
    digest = hashlib.sha256()
    with closing(learner.snapshot()) as snapshot:
        for name in sorted(learner.variables.parts):
            for piece in snapshot.slices(name):
                digest.update(piece.tobytes())
    return digest.hexdigest()


def dense_part(workload: Workload, threads: int, device: str) -> Round:
    """The layers, their optimizer and the rows' gradients, in the same windows, with no table."""
    architecture, layout, devices = (
        workload.architecture(),
        workload.layout(),
        runtime.device(device),
    )
    objective = Objective(architecture, plan_stacks(architecture, layout))
    variables = Variables(layout, [], architecture.dense_shapes(), devices)
    variables.load_weights(workload.initial_weights())
    variables.build_optimizers()
    # The rows are a variable that the step moves, or XLA would not compute their gradient.
    shape = workload.batch_size, workload.tables, workload.width
    rows = keras.Variable("zeros", shape)
    devices.create(lambda: NewVariables([], [rows]))
    devices.assign(rows, np.random.default_rng(0).normal(0, workload.width**-0.5, shape))

    def one_step(numeric: Tensor, labels: Tensor, loss_weights: Tensor) -> Tensor:
        def loss_of(sources: tuple[Tensor, dict[str, Tensor]]) -> Tensor:
            scores = objective.scores(sources[1], [sources[0]], numeric)
            return ops.sum(architecture.task.losses(ops, scores, labels) * loss_weights)

        loss, (of_rows, of_dense) = runtime.value_and_grad(
            loss_of, (rows.value, variables.read_dense())
        )
        rows.assign_sub(of_rows)
        variables.optimizers.apply([], [], [of_dense[path] for path in variables.dense])
        return loss

    pipeline = Pipeline(devices.compile_loop(one_step, [rows, *variables.all]), devices)

    def train(batches: Sequence[Batch]) -> list[float]:
        losses = []
        for index, batch in enumerate(batches, 1):
            if pipeline.add((batch.numeric, batch.labels, batch.loss_weights)) or index == len(
                batches
            ):
                pipeline.launch()
                losses += pipeline.collect()
        return losses + pipeline.collect(windows_left=0)

    return _timed(train)
