"""The command that proves a GPU machine, run small on the CPU. No time is asserted."""

import json
import subprocess
import sys
import time
from pathlib import Path

from benchmarks.gpu.__main__ import CHECKS, TIMINGS
from benchmarks.parts import run_within

COMMAND = [sys.executable, "-m", "benchmarks.gpu"]
OPTIONS = {"cwd": Path(__file__).parents[2], "capture_output": True, "text": True, "check": False}


def test_every_part_runs_and_passes_its_checks(tmp_path):
    sizes = ["--device", "cpu", "--tables", "2", "--rows", "1000", "--steps", "10"]
    ran = subprocess.run([*COMMAND, *sizes, "--json", tmp_path / "out"], **OPTIONS)
    assert ran.returncode == 0, ran.stdout + ran.stderr
    parts = json.loads((tmp_path / "out").read_text())["parts"]
    assert list(parts) == [*CHECKS, *TIMINGS]
    assert all(parts[name]["checks"] for name in CHECKS)
    assert all(parts[name]["timings"] and parts[name]["figures"] for name in TIMINGS)


def test_it_refuses_to_call_a_cpu_a_gpu():
    ran = subprocess.run(COMMAND, **OPTIONS)
    assert ran.returncode == 1 and "JAX sees no GPU" in ran.stderr


def test_a_part_that_fails_or_overruns_is_reported_and_stops_no_other():
    for deadline, cause in ((time.monotonic() + 600, "AttributeError"), (0, "ran out of time")):
        (check,) = run_within(deadline, "gpu.plugin:on_jax", None).checks
        assert not check.passed and cause in check.detail
