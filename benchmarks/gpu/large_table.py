"""A table of more than 2³¹ elements, whose last rows must train as those of a small one do."""

import numpy as np

import rowwise
from benchmarks.gpu.run import Run
from benchmarks.report import Check, Findings
from rowwise.arrays import Array
from rowwise.families.architecture import Architecture, TableShape
from rowwise.families.initial_weights import InitialWeights
from rowwise.families.mlp import Mlp
from rowwise.families.tasks import BINARY, Scale
from rowwise.settings.layout import OptimizerLayout
from rowwise_tasks.data.batches import Batch
from rowwise_tasks.training.model.parts import DeviceTable
from rowwise_tasks.training.runtime_api.active import runtime
from rowwise_tasks.training.runtime_api.base import Devices
from rowwise_tasks.training.step.learner import Learner

WIDTH, _USED = 128, 100
ROWS = 2**31 // WIDTH + _USED
"""The rows that are used lie past element 2³¹. The table takes 8.6 GB."""
TOLERANCE = 1e-6
_TABLE = "tables/t/embeddings"


def _trained(rows: int, devices: Devices) -> Array:
    """After some steps on the last rows: those, and the first, where a wrong offset would land."""
    architecture = Architecture(
        Mlp(hidden_units=[8]), BINARY, {"t": TableShape(rows, WIDTH)}, {"f": "t"}, 1
    )
    sgd = rowwise.StochasticGradientDescentParameters(1.0)
    layout = OptimizerLayout({"all": sgd}, dict.fromkeys(architecture.shapes(), "all"))
    learner, rng = Learner(architecture, layout, None, devices), np.random.default_rng(0)
    variables, used = learner.variables, np.arange(rows - _USED, rows)
    for name in variables.dense:
        variables.load_part(name, InitialWeights(architecture, Scale(0.5, 1), 0))
    devices.write_rows(variables.tables[0], used, rng.standard_normal((_USED, WIDTH), np.float32))
    for _ in range(3):
        ids = used[rng.integers(0, _USED, (64, 1))].astype(np.int32)
        learner.train(Batch(ids, np.ones((64, 1), "f"), rng.integers(0, 2, 64).astype("f"), 64))
    assert learner.changed_rows()[0][used].sum() > _USED / 2
    return DeviceTable(variables.weights[_TABLE], devices)[np.append(np.arange(_USED), used)]


def largest_error(rows: int, devices: Devices) -> float:
    return float(np.abs(_trained(rows, devices) - _trained(10 * _USED, devices)).max())


def check(run: Run) -> Findings:
    rows = ROWS if run.device == "gpu" else max(run.rows, 10 * _USED)
    error = largest_error(rows, runtime.device(run.device))
    name = f"A table of {rows * WIDTH:,} elements trains as a small one"
    return Findings(checks=[Check(name, error <= TOLERANCE, f"They differ by {error:.1e}.")])
