"""Replays the optimizers' reference trajectories with Keras on JAX."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from benchmarks.gpu.devices import Device, platforms_of, require_on
from benchmarks.gpu.run import Run
from benchmarks.report import Check, Findings
from tests.plugin import kit
from tests.plugin.trajectories import CASES, TOLERANCE, gradient, padded, prepare

Case = dict[str, Any]
Form = Callable[[Any, Any, tuple[int, ...]], Any]


def _errors(cases: list[Case], form: Form, is_compiled: bool, device: Device) -> np.ndarray:
    """The largest of each trajectory. A weight that is not a number gives NaN."""
    optimizers, variables = zip(*map(prepare, cases), strict=True)
    state = [*variables, *(variable for each in optimizers for variable in each.variables)]

    def apply(grads: list[Any]) -> None:
        for optimizer, variable, grad in zip(optimizers, variables, grads, strict=True):
            optimizer.apply([grad], [variable])

    step_all = kit.compiled(apply, state) if is_compiled else apply
    errors = []
    for steps in zip(*(case["steps"] for case in cases), strict=True):
        step_all([gradient(form, padded(x), v) for x, v in zip(steps, variables, strict=True)])
        wanted = (np.float32(step["weights"]) for step in steps)
        pairs = zip(variables, wanted, strict=True)
        errors.append([np.abs(kit.value(variable) - weights).max() for variable, weights in pairs])
    require_on(device, platforms_of(state))
    return np.max(errors, axis=0)


def replay(device: Device, cases: list[Case] = CASES) -> Check:
    """Whether all pass, with sparse and with dense gradients, eagerly and compiled."""
    ways = itertools.product((kit.sparse, kit.dense), (False, True))
    errors = np.max([_errors(cases, *way, device) for way in ways], axis=0)
    passes = errors <= TOLERANCE
    misses = (
        f" Number {number}, {cases[number]['optimizer']}, is off by {errors[number]:.1e}."
        for number in np.flatnonzero(~passes)
    )
    detail = f"The largest error is {errors.max():.1e}, and the tolerance {TOLERANCE:.0e}."
    name = f"{passes.sum()} of {len(cases)} trajectories pass on the {device.upper()}"
    return Check(name, bool(passes.all()), detail + "".join(misses))


def trajectories(run: Run) -> Findings:
    return Findings(checks=[replay(run.device)])
