"""A learning rate as a function of the step, so that a restore needs no state for it."""

from typing import Any

import keras
from keras import ops

from rowwise.backends.portable import Tensor
from rowwise_tasks.spec.job import JobSpec, Schedule


class ScheduledRate(keras.optimizers.schedules.LearningRateSchedule):
    """Keras' own schedules lack a warm-up, but for the cosine one, whose first rate is 0."""

    def __init__(self, peak: float, schedule: Schedule, total_steps: int, first: int = 0) -> None:
        """`first` is the optimizer's count at the job's first step."""
        self._peak, self._schedule, self._first = float(peak), schedule, first
        self._total_steps = total_steps

    def __call__(self, step: Any) -> Tensor:
        own = ops.cast(ops.maximum(step - self._first, 0), "float32")
        return self._schedule.rate(ops, self._peak, own, self._total_steps)


def rates_of(spec: JobSpec, total_steps: int, first: int = 0) -> dict[str, ScheduledRate]:
    """For each optimizer that has a schedule."""
    return {
        name: ScheduledRate(entry.settings().learning_rate, entry.schedule, total_steps, first)
        for name, entry in spec.optimizers.items()
        if entry.schedule
    }
