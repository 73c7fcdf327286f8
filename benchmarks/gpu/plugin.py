"""The time of a step of Keras' own `fit` on one device, with the plugin and without it."""

from dataclasses import replace

from benchmarks.gpu.run import Run
from benchmarks.gpu.steps import launch, torch_loop
from benchmarks.race import Contender, race
from benchmarks.report import Findings
from rowwise_tasks.worker.backends import REPEATABLE_GPU

_STOCK, _OURS, _STACKED = "fit with stock Keras", "fit with Rowwise", "fit with Rowwise, stacked"
_PYTORCH_STEPS = 100
"""The most steps in a turn on PyTorch, where a step takes several times as long."""


def _fits(run: Run, backend: str) -> dict[str, Contender]:
    def fit(layers: str, optimizer: str) -> Contender:
        options = {"layers": layers, "optimizer": optimizer, "device": run.device}
        return Contender("keras_models:fit", options, run.workload, backend)

    return {
        _STOCK: fit("stock", "stock"),
        _OURS: fit("rowwise", "rowwise"),
        _STACKED: fit("stacked", "rowwise"),
    }


def on_jax(run: Run) -> Findings:
    plain, repeatable = "PyTorch, EmbeddingBag", f"{_STACKED}, with the same bits in each run"
    contenders = _fits(run, "jax") | {plain: torch_loop(run, "EmbeddingBag")}
    contenders[repeatable] = replace(contenders[_STACKED], xla_flags=REPEATABLE_GPU)
    found = Findings(race(contenders, run.rounds, run.steps, launch))
    found.ratio("Speed against stock Keras", _STOCK, _OURS)
    found.ratio("Stacked, against stock Keras", _STOCK, _STACKED, **run.target(at_least=2))
    found.ratio("Stacked, against plain PyTorch", plain, _STACKED, **run.target(at_least=1))
    found.ratio("Time with the same bits in each run", repeatable, _STACKED)
    found.same_loss(*contenders)
    return found


def on_torch(run: Run) -> Findings:
    loops = {
        "A plain loop, Embedding(sparse=True)": torch_loop(run, "Embedding"),
        "A plain loop with Rowwise, stacked": torch_loop(run, "rowwise"),
    }
    contenders = _fits(run, "torch") | loops
    found = Findings(race(contenders, run.rounds, min(run.steps, _PYTORCH_STEPS), launch))
    found.ratio("Speed against stock Keras", _STOCK, _OURS, **run.target(at_least=1))
    found.ratio("Stacked, against stock Keras", _STOCK, _STACKED, **run.target(at_least=2))
    found.ratio("Speed in a plain loop, against PyTorch's own", *loops)
    found.same_loss(*contenders)
    return found
