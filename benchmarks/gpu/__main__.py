"""Proves a GPU machine on JAX in about nine minutes: checks first, and then timings.

Each part reports even if another fails. It exits with 1 if there is no GPU, a part or a check
fails or, on a GPU, a target is missed.
"""

import argparse
import json
import os
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from pathlib import Path
from typing import get_args

from rich.console import Console

from benchmarks import report
from benchmarks.gpu import devices
from benchmarks.gpu.run import SIZES, Run
from benchmarks.parts import run_apart, run_within
from benchmarks.report import Findings

CHECKS = {
    "trajectories": "gpu.vectors:trajectories",
    "doctor": "gpu.service:doctor",
    "restore": "gpu.service:killed_and_restored",
    "top-k": "gpu.top_k:check",
    "large-table": "gpu.large_table:check",
}
"""These time nothing, and so run side by side."""
TIMINGS = {
    "step": ("gpu.steps:targets", 75),
    "job": ("gpu.service:rate", 70),
    "repeatability": ("gpu.steps:repeatability", 90),
    "input": ("gpu.steps:input_path", 20),
    "plugin": ("gpu.plugin:on_jax", 70),
    "plugin-torch": ("gpu.plugin:on_torch", 55),
}
"""Each with its seconds. What one leaves unused goes to the next."""
_SECONDS_TO_CHECK = 160
_PATIENCE_ON_A_CPU = 6


def _options() -> tuple[Run, argparse.Namespace]:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    parts = [*CHECKS, *TIMINGS]
    parser.add_argument("parts", nargs="*", help=f"by default all: {', '.join(parts)}")
    parser.add_argument(
        "--device", choices=get_args(devices.Device), default="gpu", help="cpu is a small trial"
    )
    counts = {
        "tables": (1, "embedding tables"),
        "rows": (2, "rows a table"),
        "rounds": (2, "turns for each contender"),
        "steps": (1, "steps a turn"),
    }
    for name, (_, meaning) in counts.items():
        usual, small = (getattr(SIZES[device], name) for device in ("gpu", "cpu"))
        parser.add_argument(f"--{name}", type=int, help=f"{meaning}: {usual}, or {small} on a CPU")
    parser.add_argument("--json", type=Path, default=Path("build/gpu.json"), metavar="FILE")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(parts):
        parser.error(f"There is no part {', '.join(unknown)}. The parts: {', '.join(parts)}.")
    given = {name: value for name in counts if (value := getattr(options, name)) is not None}
    for name, value in given.items():
        if value < counts[name][0]:
            parser.error(f"--{name} must be at least {counts[name][0]}.")
    options.parts = options.parts or parts
    return Run(**asdict(SIZES[options.device]) | given), options


def _run_parts(run: Run, wanted: list[str], began: float) -> Iterator[tuple[str, Findings]]:
    patience = _PATIENCE_ON_A_CPU if run.device == "cpu" else 1
    # The time of the parts that are left out goes to the others.
    spare = sum(seconds for name, (_, seconds) in TIMINGS.items() if name not in wanted)
    deadline = began + patience * (_SECONDS_TO_CHECK + spare)
    checks = [name for name in CHECKS if name in wanted]
    with ThreadPoolExecutor(len(CHECKS) if run.device == "gpu" else 1) as side_by_side:
        found = side_by_side.map(lambda name: run_within(deadline, CHECKS[name], run), checks)
        yield from zip(checks, found, strict=True)
    for name, (part, seconds) in TIMINGS.items():
        if name in wanted:
            yield name, run_within(deadline := deadline + patience * seconds, part, run)


def main() -> None:
    (run, options), began = _options(), time.monotonic()
    console = Console(soft_wrap=True, highlight=False, markup=False)
    os.environ.update(devices.variables_for(run.device))
    try:
        about = run_apart("gpu.devices:describe_jax", run.device) | asdict(run)
    except devices.WrongDevice as fault:
        sys.exit(f"{fault} To try the command without one, give --device cpu.")
    except ModuleNotFoundError as fault:
        sys.exit(f'{fault}. Install the service on JAX: pip install ".[gpu-jax]" torch')
    console.print(", ".join(f"{key}: {value}" for key, value in about.items()))
    options.json.parent.mkdir(parents=True, exist_ok=True)
    parts, failed = {}, []
    for name, found in _run_parts(run, options.parts, began):
        report.show(name, found, console, decimals=2)
        parts[name], seconds = found.as_json(), round(time.monotonic() - began)
        options.json.write_text(json.dumps(about | {"seconds": seconds, "parts": parts}, indent=2))
        if not found.is_sound or (run.device == "gpu" and not found.meets_targets):
            failed.append(name)
    verdict = f"Failed or missed: {', '.join(failed)}." if failed else "Every check passed."
    console.print(f"\n{verdict} It took {seconds} s. The same as JSON: {options.json}")
    sys.exit(bool(failed))


if __name__ == "__main__":
    main()
