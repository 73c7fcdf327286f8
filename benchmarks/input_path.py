"""The examples a second that two cores deliver, from a job's cache to a step that does nothing."""

import os
import time
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.race import Timing
from benchmarks.report import Figure, Findings
from benchmarks.workload import Workload
from rowwise.encoding.encoder import Encoder
from rowwise.encoding.numbering import Numbering
from rowwise.encoding.transforms import Transform
from rowwise.families.tasks import Scale
from rowwise_tasks.data import example_file
from rowwise_tasks.data.order import RowOrder

_STEPS = 1024
"""Eight of the windows within which rows are shuffled, so each must be read anew."""


def _written(workload: Workload, path: Path) -> example_file.ExampleFile:
    numeric = {f"x{index}": Transform() for index in range(workload.numeric)}
    known = dict.fromkeys(workload.names, Numbering("integer", np.ones(workload.rows, np.uint8)))
    encoder = Encoder({name: name for name in workload.names}, known, numeric, Scale(0.5, 0.5))
    with example_file.writing(path, encoder) as writer:
        for ids, numbers, labels, *_ in list(islice(workload.batches(), 32)) * (_STEPS // 32):
            writer.write(ids, numbers, labels, 1.0)
    return example_file.ExampleFile(path, encoder)


def measure(rounds: int) -> Findings:
    """Reading, shuffling, stacking into a GPU's windows, and handing those to the runtime."""
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    # Only now, so that the runtime's threads keep to those cores.
    from rowwise_tasks.training.runtime_api.active import runtime
    from rowwise_tasks.training.step.windows import Pipeline

    workload, devices, seconds = Workload(), runtime.device("cpu"), []
    devices.accelerator = "gpu"  # For the length of its windows.
    pipeline = Pipeline(lambda window, start, stop: np.zeros(stop), devices)
    with TemporaryDirectory() as folder:
        examples = _written(workload, Path(folder, "examples"))
        batches = examples.shuffled(RowOrder(len(examples), workload.batch_size, 0), 0)
        for _ in range(1 + rounds):
            began = time.perf_counter()
            for batch in islice(batches, _STEPS):
                if pipeline.add((batch.numeric, batch.labels, batch.loss_weights, batch.ids)):
                    pipeline.launch()
                    pipeline.collect()
            pipeline.collect(windows_left=0)
            seconds.append((time.perf_counter() - began) / _STEPS)
    timing = Timing.of(seconds[1:])
    millions = workload.batch_size / timing.median_ms / 1000
    figure = Figure("Examples a second, on two cores", millions, " million", at_least=4)
    return Findings({"A batch": timing}, [figure])
