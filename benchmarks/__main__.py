"""Measures Rowwise against its peers and its targets. It exits with 1 if one is missed."""

import argparse
import json
import os
import sys
from pathlib import Path

from llvmlite.binding import get_host_cpu_name
from rich.console import Console

from benchmarks import chart, report
from benchmarks.parts import run_apart
from rowwise_tasks.machine import usable_cores

PARTS = {
    "peers": "steps:peers",
    "families": "steps:families",
    "rows": "steps:rows",
    "bags": "steps:bags",
    "rules": "steps:rules",
    "fit": "steps:fit",
    "torch": "steps:fit_on_torch",
    "torch-rows": "steps:rows_on_torch",
    "slots": "steps:slots",
    "rate": "service:rate",
    "input": "input_path:measure",
    "released": "released:measure",
    "start": "service:start",
    "restart": "service:restart",
    "memory": "service:memory",
    "checkpoints": "checkpoints:measure",
    "large-checkpoints": "checkpoints:large",
    "scale": "scale:measure",
    "load": "load:measure",
    "serving": "serving:measure",
    "index": "recommending:index",
    "top-k": "recommending:top_k",
    "retrieval": "recommending:retrieval",
    "init": "suggested:on_scoring_sets",
    "init-tuning": "suggested:on_tuning_sets",
    "sweep": "recommending:sweep",
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"by default all: {', '.join(PARTS)}")
    parser.add_argument("--rounds", type=int, default=8, help="turns for each contender")
    parser.add_argument("--json", type=Path, default=Path("build/bench.json"), metavar="FILE")
    options = parser.parse_args()
    if unknown := set(options.parts) - PARTS.keys():
        parser.error(f"There is no part {', '.join(unknown)}. The parts: {', '.join(PARTS)}.")
    if options.rounds < 2:
        parser.error("A spread needs at least 2 rounds.")
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    console, found = Console(), {}
    run = {"processor": get_host_cpu_name(), "threads": usable_cores(), "rounds": options.rounds}
    console.print(", ".join(f"{key}: {value}" for key, value in run.items()))
    options.json.parent.mkdir(parents=True, exist_ok=True)
    for name in options.parts or PARTS:
        found[name] = run_apart(PARTS[name], options.rounds)
        report.show(name, found[name], console)
        parts = {name: findings.as_json() for name, findings in found.items()}
        options.json.write_text(json.dumps(run | {"parts": parts}, indent=2))
    console.print(f"\nThe same as JSON: {options.json}", markup=False)
    if chart.draw(found, picture := options.json.with_suffix(".png")):
        console.print(f"A chart: {picture}", markup=False)
    sys.exit(not all(part.is_sound and part.meets_targets for part in found.values()))


if __name__ == "__main__":
    main()
