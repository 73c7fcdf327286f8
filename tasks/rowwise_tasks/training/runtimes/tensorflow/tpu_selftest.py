"""The two ways in which TensorFlow trains on a TPU, as `rowwise doctor` tries them."""

from collections.abc import Callable, Collection, Iterable
from functools import partial

from rowwise.tpu.support import SPARSECORE
from rowwise_tasks.data.batches import Batch
from rowwise_tasks.spec.job import Tpu
from rowwise_tasks.training.runtimes.tensorflow import strategies
from rowwise_tasks.training.runtimes.tensorflow.devices import Replicas
from rowwise_tasks.training.runtimes.tensorflow.replicas import ReplicatedLearner
from rowwise_tasks.training.step.learner import AnyLearner

Place = tuple[Callable[..., AnyLearner], Collection[str]]


def tpu_places(
    rules: Collection[str], batches: Callable[[int], Iterable[Batch]]
) -> dict[str, Place]:
    """Return the learner and the supported rules of each embedding placement on this TPU.

    `batches` gives sample batches with a given number of features.
    """
    cores = Replicas(strategies.tpu_strategy(), "tpu")
    places: dict[str, Place] = {
        "the TPU's default_device": (partial(ReplicatedLearner, devices=cores), rules)
    }
    if strategies.sparse_cores(cores.strategy):
        from rowwise_tasks.training.runtimes.tensorflow.sparsecore.learner import SparseCoreLearner

        sample = batches(len(SPARSECORE))
        make = partial(SparseCoreLearner, devices=cores, settings=Tpu(), sample=sample)
        places["the TPU's sparsecore"] = make, SPARSECORE
    return places
