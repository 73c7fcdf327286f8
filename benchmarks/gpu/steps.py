"""The time of a training step on one device, against its targets and its peers."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.gpu import devices
from benchmarks.gpu.run import Run
from benchmarks.parts import run_apart
from benchmarks.race import WARM_UP_STEPS, Contender, Launch, race, started
from benchmarks.report import Check, Findings
from rowwise_tasks.worker.backends import REPEATABLE_GPU

_STEP, _DENSE = "The trainer's step", "The dense part alone, autotuned"
_PYTORCH, _LARGE = "PyTorch, EmbeddingBag", "The step with ten times the rows"
_UNTUNED, _NO_TRITON = "--xla_gpu_autotune_level=0", "--xla_gpu_enable_triton_gemm=false"


def launch(contender: Contender) -> Launch:
    flags = f"{os.environ.get('XLA_FLAGS', '')} {contender.xla_flags}".strip()
    backend = "torch" if contender.environment == "torch" else "jax"
    variables = {"XLA_FLAGS": flags, "KERAS_BACKEND": backend}
    return Launch(sys.executable, devices.FULL_PRECISION | variables)


def trainers_step(run: Run, xla_flags: str = REPEATABLE_GPU, **options: str) -> Contender:
    """By default under the flag that a job's trainer gets."""
    options |= {"device": run.device}
    return Contender("device_step:step", options, run.workload, xla_flags=xla_flags)


def torch_loop(run: Run, tables: str) -> Contender:
    options = {"device": run.device, "tables": tables}
    return Contender("torch_loops:epoch", options, run.workload, "torch")


def _dense_part(run: Run) -> Contender:
    return Contender("device_step:dense_part", {"device": run.device}, run.workload)


def targets(run: Run) -> Findings:
    contenders = {
        _STEP: trainers_step(run),
        _DENSE: _dense_part(run),
        _LARGE: trainers_step(replace(run, rows=10 * run.rows)),
    }
    try:
        peer = Check(
            "PyTorch is on the device", True, run_apart("gpu.devices:describe_torch", run.device)
        )
        contenders[_PYTORCH] = torch_loop(run, "EmbeddingBag")
    except (devices.WrongDevice, ModuleNotFoundError) as fault:
        peer = Check("PyTorch is on the device", False, str(fault))
    found = Findings(race(contenders, run.rounds, run.steps, launch), checks=[peer])
    found.ratio("Time against the dense part alone", _STEP, _DENSE, **run.target(at_most=2.2))
    found.ratio("Time with ten times the rows", _LARGE, _STEP, **run.target(at_most=1.3))
    if peer.passed:
        found.ratio("Speed against PyTorch", _PYTORCH, _STEP, **run.target(at_least=8))
        found.same_loss(_STEP, _PYTORCH)
    return found


def repeatability(run: Run) -> Findings:
    """Times each way to get the same bits in a new process, and sees whether it gives them."""
    with TemporaryDirectory() as folder:
        stored, default = Path(folder, "tuned.txt"), "The deterministic flag, as in jobs"
        ways = {
            default: REPEATABLE_GPU,
            "The deterministic flag, no Triton": f"{REPEATABLE_GPU} {_NO_TRITON}",
            "No autotuning": _UNTUNED,
            "No autotuning, no Triton": f"{_UNTUNED} {_NO_TRITON}",
            "Autotuned once, and stored": f"--xla_gpu_dump_autotune_results_to={stored}",
            "Autotuned in each process": "",
        }
        files = {name: Path(folder, f"{index}") for index, name in enumerate(ways)}
        first = {
            name: trainers_step(run, x, digest_to=str(files[name])) for name, x in ways.items()
        }
        found = Findings(race(first | {_DENSE: _dense_part(run)}, run.rounds, run.steps, launch))

        def repeats(name: str) -> bool:
            digest = files[name].read_text()
            flags = ways[name].replace("dump_autotune_results_to", "load_autotune_results_from")
            with started(replace(first[name], xla_flags=flags), launch) as again:
                again.round(WARM_UP_STEPS)
            return files[name].read_text() == digest

        with ThreadPoolExecutor(len(ways)) as side_by_side:
            agree = dict(zip(ways, side_by_side.map(repeats, ways), strict=True))
    for name, is_same in agree.items():
        bits = "the same bits" if is_same else "other bits"
        found.ratio(f"{name} ({bits} in a second process), against the dense part", name, _DENSE)
    found.checks.append(Check("Two processes agree under a job's flag", agree[default]))
    return found


def input_path(run: Run) -> Findings:
    return run_apart("input_path:measure", run.rounds)
