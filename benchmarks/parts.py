"""Runs a part of the benchmark in a process of its own, so that its memory weighs on no other."""

import multiprocessing
import os
import pkgutil
import signal
import time
import traceback
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

from benchmarks.report import Check, Findings


def _call(part: str, *arguments: object) -> Any:
    return pkgutil.resolve_name(f"benchmarks.{part}")(*arguments)


def run_apart(part: str, *arguments: object) -> Any:
    """`part` is `module:function`. It is imported only there, as some load TensorFlow or JAX."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(_call, part, *arguments).result()


def run_within(deadline: float, part: str, *arguments: object) -> Findings:
    """As `run_apart`, but a part that fails, dies or is too slow gives a failed check.

    Args:
        deadline: By `time.monotonic`. The part's processes are then ended.
    """
    spawning = multiprocessing.get_context("spawn")
    ours, theirs = spawning.Pipe(duplex=False)
    process = spawning.Process(target=_answer, args=(theirs, part, *arguments))
    process.start()
    theirs.close()
    try:
        if ours.poll(max(0, deadline - time.monotonic())):
            return ours.recv()
        return _failure("It ran out of time.")
    except EOFError:
        process.join()
        return _failure(f"Its process exited with {process.exitcode}.")
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.kill()
        process.join()


def _answer(channel: Connection, part: str, *arguments: object) -> None:
    os.setpgid(0, 0)  # So that its contenders can be ended with it.
    try:
        channel.send(_call(part, *arguments))
    except Exception:
        channel.send(_failure(traceback.format_exc()[-3000:]))


def _failure(cause: str) -> Findings:
    return Findings(checks=[Check("The part ran to its end", False, cause)])
