"""A learning rate as a function of the step, so that a restore needs no state for it."""

from typing import Any

import keras
from keras import ops

from rowwise.backends.portable import Tensor
from rowwise_tasks.spec.job import JobSpec, Schedule


class ScheduledRate(keras.optimizers.schedules.LearningRateSchedule):
    """A spec's learning rate schedule, as a Keras schedule.

    Of Keras' own, only the cosine one has a warm-up, and its first rate is 0.
    """

    def __init__(self, peak: float, schedule: Schedule, total_steps: int, first: int = 0) -> None:
        """Make the schedule. `first` is the optimizer's step count when the job starts."""
        self._peak, self._schedule, self._first = float(peak), schedule, first
        self._total_steps = total_steps

    def __call__(self, step: Any) -> Tensor:
        own = ops.cast(ops.maximum(step - self._first, 0), "float32")
        return self._schedule.rate(ops, self._peak, own, self._total_steps)


def rates_of(spec: JobSpec, total_steps: int, first: int = 0) -> dict[str, ScheduledRate]:
    """Return the schedule of each optimizer that has one, by the optimizer's name."""
    return {
        name: ScheduledRate(entry.settings().learning_rate, entry.schedule, total_steps, first)
        for name, entry in spec.optimizers.items()
        if entry.schedule
    }
