"""The step that a job runs."""

import tensorflow as tf

from benchmarks.contenders import Round, step_by_step
from benchmarks.workload import INITIAL_ACCUMULATOR, LEARNING_RATE, RULES, Workload
from rowwise.settings import stock
from rowwise.settings.stacks import Layout
from rowwise_tasks.training.learner import Learner, fastest_step


def learner(workload: Workload, threads: int, rule: str = "sparse_adagrad") -> Learner:
    tf.config.threading.set_intra_op_parallelism_threads(threads)
    architecture = workload.architecture()
    dense = stock.Adagrad(
        learning_rate=LEARNING_RATE, initial_accumulator_value=INITIAL_ACCUMULATOR
    )
    owners = {path: path.split("/")[0] for path in architecture.shapes()}
    layout = Layout({"tables": RULES[rule], "dense": dense}, owners)
    kind = fastest_step(architecture, layout, workload.batch_size)
    return Learner(architecture, layout, workload.first_value, kind)


def step(workload: Workload, threads: int, rule: str = "sparse_adagrad") -> Round:
    """With the preparation of ids, and the noting of changed rows for checkpoints."""
    return step_by_step(learner(workload, threads, rule).train)


def dense_part(workload: Workload, threads: int) -> Round:
    """The dense layers and their optimizer in XLA, on rows that were looked up once."""
    kernels = learner(workload, threads).step
    pooled = kernels.gather(kernels.prepare(next(workload.batches())))
    return step_by_step(
        lambda b: float(kernels.dense_step(*pooled, b.numeric, b.labels, b.shares)[0].numpy()[0])
    )
