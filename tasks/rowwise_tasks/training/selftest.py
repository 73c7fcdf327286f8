"""Tests each device, by training a few steps under every rule and comparing with the CPU.

`rowwise doctor` runs it as a module. The CPU's result comes from plain ops, with nothing compiled.
"""

import hashlib
import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import closing
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
from keras import ops

from rowwise.arrays import Array
from rowwise.backends.active import backend
from rowwise.families.architecture import Architecture, TableShape
from rowwise.families.deepfm import DeepFm
from rowwise.families.initial_weights import InitialWeights
from rowwise.families.tasks import REGRESSION, Scale
from rowwise.settings.layout import OptimizerLayout
from rowwise.settings.parameters import PARAMETERS
from rowwise_tasks.data.batches import Batch
from rowwise_tasks.spec.job import OPTIMIZERS
from rowwise_tasks.training.model.variables import Variables
from rowwise_tasks.training.runtime_api.active import runtime
from rowwise_tasks.training.step.computation import Computation
from rowwise_tasks.training.step.learner import AnyLearner, Learner
from rowwise_tasks.training.step.lookups import Lookup
from rowwise_tasks.training.step.objective import Objective
from rowwise_tasks.worker import processes

RULES = (*PARAMETERS, "sm3", "yogi")
_ROWS, _LOOKED_UP, _BATCH, _STEPS = 300, 40, 256, 3
# Without a floor under the divisor, a gradient near 0 would magnify a device's rounding.
_ARGUMENTS: dict[str, dict[str, float]] = {
    "sparse_adam": {"epsilon": 0.01},
    "sparse_momentum": {"momentum": 0.9},
    "sparse_rmsprop": {"rho": 0.9, "momentum": 0.5, "epsilon": 0.01},
    "sparse_adagrad_momentum": {"momentum": 0.9, "epsilon": 0.01},
}
Make = Callable[[Architecture, OptimizerLayout, InitialWeights], AnyLearner]


class Result(NamedTuple):
    """What one self-test run computed."""

    first_scores: Array
    """The scores under the initial weights, which show the precision of the products alone."""
    state: dict[str, Array]
    """The weights and slots after the last step."""

    def digest(self) -> str:
        """Return a hash of the final state, by which two runs can be compared bit for bit."""
        arrays = (self.state[name].tobytes() for name in sorted(self.state))
        return hashlib.sha256(b"".join(arrays)).hexdigest()


def trained(make: Make, rules: Collection[str]) -> Result:
    """Train the test model, which has a table for each rule, with a learner from `make`."""
    learner, steps = make(*_model(rules)), list(batches(len(rules)))
    scores = learner.score(steps[0])
    for batch in steps:
        learner.submit(batch)
    learner.drain()
    with closing(learner.snapshot()) as snapshot:
        parts = learner.variables.parts
        return Result(scores, {name: np.concatenate(list(snapshot.slices(name))) for name in parts})


def errors_of(result: Result, rules: Collection[str]) -> dict[str, Any]:
    """Return the largest differences from the CPU's result, in the scores and for each rule."""
    expected = _plain_result(tuple(rules))
    errors = {name: np.max(np.abs(result.state[name] - x)) for name, x in expected.state.items()}
    by_rule = {
        rule: float(np.max([e for name, e in errors.items() if name.startswith(f"tables/{rule}/")]))
        for rule in rules
    }
    products = float(np.max(np.abs(result.first_scores - expected.first_scores)))
    return {"rules": by_rule, "products": products}


def batches(features: int) -> Iterator[Batch]:
    """Yield the test's batches.

    Each looks up the same number of rows in every table, about six times each.
    """
    rng = np.random.default_rng(0)
    for _ in range(_STEPS):
        chosen = (1 + rng.permutation(_ROWS - 1)[:_LOOKED_UP] for _ in range(features))
        ids = np.stack([rng.permutation(np.resize(rows, _BATCH)) for rows in chosen], axis=1)
        numeric = 4 * rng.standard_normal((_BATCH, 2), np.float32)
        yield Batch(ids.astype(np.int32), numeric, rng.standard_normal(_BATCH, np.float32), _BATCH)


def _model(rules: Collection[str]) -> tuple[Architecture, OptimizerLayout, InitialWeights]:
    """Return a model with matrix products, in which each rule has a table."""
    tables, features = dict.fromkeys(rules, TableShape(_ROWS, 8)), {rule: rule for rule in rules}
    architecture = Architecture(DeepFm(hidden_units=[32]), REGRESSION, tables, features, 2)
    settings = {r: OPTIMIZERS[r](learning_rate=0.02, **_ARGUMENTS.get(r, {})) for r in rules}
    owners = {table.path: table.table for table in architecture.table_variables()}
    layout = OptimizerLayout(
        settings, dict.fromkeys(architecture.dense_shapes(), "sparse_sgd") | owners
    )
    return architecture, layout, InitialWeights(architecture, Scale(0, 1), 0)


@cache
def _plain_result(rules: tuple[str, ...]) -> Result:
    """Run the same steps op by op on the CPU, with the distinct ids found by NumPy."""
    (architecture, layout, initial), cpu, scores = _model(rules), runtime.device("cpu"), []
    with runtime.on_cpu():
        variables = Variables.of(architecture, layout, initial, cpu)
        computation = Computation(Objective(architecture, variables.stacks), cpu)
        for ids, numeric, labels, *_ in (steps := list(batches(len(rules)))):
            stack_lookups = []
            for reader in computation.objective.readers:
                looked_up = np.asarray(ids)[:, reader.features] + np.array(reader.first_rows)
                distinct, places = np.unique(looked_up, return_inverse=True)
                stack_lookups.append(Lookup(distinct.astype(np.int32), places.astype(np.int32)))
            rows = [
                backend.gather(t, f.rows)
                for t, f in zip(variables.tables, stack_lookups, strict=True)
            ]
            inputs = variables.read_dense(), rows, stack_lookups, ops.convert_to_tensor(numeric)
            scores.append(np.asarray(computation.scores(*inputs)))
            _, sums = computation.gradients(*inputs, labels, *steps[0].by_example[2:])
            variables.optimizers.apply(
                [ops.convert_to_tensor(lookup.rows) for lookup in stack_lookups], *sums
            )
        return Result(
            scores[0], {name: part.memory().copy() for name, part in variables.parts.items()}
        )


def places(accelerator: str) -> dict[str, tuple[Make, Collection[str]]]:
    """Return each place where a job could train, with its learner and the rules it supports."""
    if (runtime.name, accelerator) == ("tensorflow", "tpu"):
        from rowwise_tasks.training.runtimes.tensorflow.tpu_selftest import tpu_places

        return tpu_places(RULES, batches)
    return {
        device["name"]: (partial(Learner, devices=runtime.device(accelerator, index)), RULES)
        for index, device in enumerate(runtime.list_devices(accelerator))
    }


def examine(accelerator: str, only_digests: bool = False) -> dict[str, Any]:
    """Run the test in each place, and return its digest and, by default, its errors."""
    reports = {}
    for place, (make, rules) in places(accelerator).items():
        result = trained(make, rules)
        reports[place] = {"digest": result.digest()} | (
            {} if only_digests else errors_of(result, rules)
        )
    return reports


if __name__ == "__main__":
    processes.answer(lambda: examine(sys.argv[1], "--only-digests" in sys.argv))
