"""The step that a job runs on a CPU, with TensorFlow."""

from benchmarks.contenders import Round, step_by_step
from benchmarks.workload import Workload
from rowwise_tasks.training.runtime_api.active import runtime
from rowwise_tasks.training.runtimes.tensorflow.kernels.learner import KernelLearner, fastest_step


def learner(workload: Workload, threads: int, rule: str = "sparse_adagrad") -> KernelLearner:
    runtime.set_threads(threads)
    architecture, layout = workload.architecture(), workload.layout(rule)
    assert fastest_step(architecture, layout, workload.batch_size) == "kernels"
    return KernelLearner(architecture, layout, workload.initial_weights())


def step(workload: Workload, threads: int, rule: str = "sparse_adagrad") -> Round:
    """With the preparation of ids, and the noting of changed rows for checkpoints."""
    return step_by_step(learner(workload, threads, rule).train)


def dense_part(workload: Workload, threads: int) -> Round:
    """The dense layers and their optimizer in XLA, on rows that were looked up once."""
    kernels = learner(workload, threads).step
    pooled = kernels.gather(kernels.prepare(next(workload.batches())))
    return step_by_step(lambda b: float(kernels.dense_step(*pooled, *b.by_example)[0].numpy()[0]))
