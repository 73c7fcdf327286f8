"""Keeps a device busy: many steps run in one call, while threads prepare the next ones.

A *window* is a run of batches, stacked into one array for each input. Each window passes through
three threads in turn. One stacks and uploads it, one calls the compiled loop, and one waits for
the losses. The caller meanwhile reads the batches of the next window.
"""

import time
from collections import Counter, deque
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import groupby
from typing import NamedTuple

import numpy as np

from rowwise.arrays import Array
from rowwise.backends.portable import Tensor
from rowwise_tasks.training.runtime_api.base import Devices, Loop
from rowwise_tasks.validation.device_memory import WINDOW_BYTES, WINDOWS_IN_FLIGHT

Inputs = Sequence[Array]
"""The arguments of one step."""

MOST_STEPS = 32
_WINDOW_SECONDS = 0.025
"""The time that a window should take.

Slow steps get shorter windows, so that a cancellation or a checkpoint never waits long.
"""
_WINDOW_BYTES_ON_A_CPU = 1 << 20
"""The size of a window on a CPU.

It is small, since the cores that compute also copy it, and large batches gain nothing from one.
"""


class _Call(NamedTuple):
    """The arguments of one call to the compiled loop."""

    window: Sequence[Tensor]
    start: int
    stop: int


class Pipeline:
    """Runs steps in the order in which they are added. Use it from one thread."""

    def __init__(self, loop: Loop, devices: Devices) -> None:
        self._loop, self._devices = loop, devices
        self._window_bytes = (
            _WINDOW_BYTES_ON_A_CPU if devices.accelerator == "cpu" else WINDOW_BYTES
        )
        self._uploader, self._caller, self._waiter = (
            ThreadPoolExecutor(1, name) for name in ("upload", "step", "losses")
        )
        self.waiting: list[Inputs] = []
        """The steps of the window that is being filled."""
        self.in_flight = 0
        """The steps that were added, and whose losses have not been collected."""
        self._launched: deque[Future[list[float]]] = deque()
        self._length = self._steps_in_time = 1
        self._last_ended_at = 0.0

    def add(self, inputs: Inputs) -> bool:
        """Add a step to the window, and return whether that is now full and must be launched."""
        limit = self._length if self.waiting else self._steps_in_time
        self._length = min(limit, self._capacity(inputs))
        self.waiting.append(inputs)
        self.in_flight += 1
        return len(self.waiting) >= self._length

    def launch(self) -> None:
        """Send the waiting steps to the device, without waiting for them."""
        steps, self.waiting = self.waiting, []
        uploaded = self._uploader.submit(self._upload, steps)
        called = self._caller.submit(self._call, uploaded)
        self._launched.append(self._waiter.submit(self._wait, called))

    def collect(self, windows_left: int = WINDOWS_IN_FLIGHT - 1) -> list[float]:
        """Return the losses of finished windows, waiting until at most `windows_left` remain."""
        losses: list[float] = []
        while self._launched and (len(self._launched) > windows_left or self._launched[0].done()):
            losses += self._launched.popleft().result()
        self.in_flight -= len(losses)
        return losses

    def _capacity(self, inputs: Inputs) -> int:
        """Return the length of a window's arrays. Like the program, it depends only on shapes."""
        return max(1, min(MOST_STEPS, self._window_bytes // sum(x.nbytes for x in inputs)))

    def _upload(self, steps: Sequence[Inputs]) -> list[_Call]:
        """Upload a window, and return the calls that run its steps in order.

        Bags may come in several lengths, each with its own arrays and its own program.
        """
        shapes = [tuple(x.shape for x in inputs) for inputs in steps]
        windows = {}
        for shape in dict.fromkeys(shapes):
            alike = [inputs for inputs, own in zip(steps, shapes, strict=True) if own == shape]
            capacity = self._capacity(alike[0])
            arrays = [_stacked(each, capacity) for each in zip(*alike, strict=True)]
            windows[shape] = self._devices.upload(arrays)
        calls, taken = [], Counter[object]()
        for shape, run in groupby(shapes):
            start = taken[shape]
            taken[shape] += len(list(run))
            calls.append(_Call(windows[shape], start, taken[shape]))
        return calls

    def _call(self, uploaded: Future[list[_Call]]) -> tuple[float, list[tuple[Tensor, slice]]]:
        calls, began_at = uploaded.result(), time.monotonic()
        return began_at, [(self._loop(*call), slice(call.start, call.stop)) for call in calls]

    def _wait(self, called: Future[tuple[float, list[tuple[Tensor, slice]]]]) -> list[float]:
        began_at, results = called.result()
        losses = [loss for each, span in results for loss in np.asarray(each)[span].tolist()]
        began_at, self._last_ended_at = max(began_at, self._last_ended_at), time.monotonic()
        seconds_per_step = max(self._last_ended_at - began_at, 1e-9) / len(losses)
        self._steps_in_time = max(1, int(_WINDOW_SECONDS / seconds_per_step))
        return losses


def _stacked(arrays: Sequence[Array], capacity: int) -> Array:
    if capacity == 1:
        return arrays[0][None]
    window = np.empty((capacity, *arrays[0].shape), arrays[0].dtype)
    np.stack(arrays, out=window[: len(arrays)])
    window[len(arrays) :] = 0
    return window
