"""The time of a training step, against the peers' and against our own under other conditions."""

from functools import partial

from benchmarks.race import Contender, race
from benchmarks.report import Figure, Findings
from benchmarks.workload import FAMILIES, RULES, Workload

_OURS = "Rowwise"
_RULES_AT_ONCE = 5
"""Each holds its own tables and its own TensorFlow."""
_STEPS_AN_EPOCH = 100
"""Keras spends about 30 ms on ending an epoch, which a much shorter one would overweigh."""


def _fbgemm(workload: Workload) -> dict[str, Contender]:
    return {
        name: Contender("fbgemm:step", {"compiled": compiled}, workload, "fbgemm")
        for name, compiled in {"FBGEMM": False, "FBGEMM, torch.compile": True}.items()
    }


def _against_fbgemm(found: Findings, name: str, at_least: float) -> None:
    best = min(_fbgemm(Workload()), key=lambda name: found.timings[name].median_ms)
    found.ratio(name, best, _OURS, at_least=at_least)


def peers(rounds: int) -> Findings:
    trained = {
        _OURS: Contender("trainer:step"),
        **_fbgemm(Workload()),
        "Stock Keras": Contender("keras_models:step", {"layers": "stock"}),
        "keras-rs": Contender("keras_models:step", {"layers": "keras-rs"}),
    }
    floor = {"The dense part alone": Contender("trainer:dense_part")}
    found = Findings(race(floor | trained, rounds, steps=20))
    found.ratio("Speed against stock Keras", "Stock Keras", _OURS, at_least=5)
    found.ratio("Speed against keras-rs", "keras-rs", _OURS, at_least=5)
    _against_fbgemm(found, "Speed against PyTorch with FBGEMM", at_least=1.5)
    found.ratio("Time against the dense part alone", _OURS, *floor, at_most=1.5)
    found.same_loss(*trained)
    return found


def families(rounds: int) -> Findings:
    """Times each model family beside the same model on FBGEMM, and beside its dense part alone."""
    found = Findings()
    for family in FAMILIES:
        workload = Workload(family=family)
        trained = {_OURS: Contender("trainer:step", workload=workload), **_fbgemm(workload)}
        floor = {"The dense part alone": Contender("trainer:dense_part", workload=workload)}
        own = Findings(race(trained | floor, rounds, steps=20))
        target = 3 if family == "factorization" else 1.7
        _against_fbgemm(own, "Speed against PyTorch with FBGEMM", at_least=target)
        own.ratio("Time against the dense part alone", _OURS, *floor)
        own.same_loss(*trained)
        found.include(family, own)
    return found


def rows(rounds: int) -> Findings:
    contenders = {
        f"{count:,} rows a table": Contender("trainer:step", workload=Workload(rows=count))
        for count in (1_000_000, 100_000)
    }
    found = Findings(race(contenders, rounds, steps=20))
    found.ratio("Time with ten times the rows", *contenders, at_most=1.5)
    return found


def bags(rounds: int) -> Findings:
    workload = Workload(bag=20)
    contenders = {_OURS: Contender("trainer:step", workload=workload), **_fbgemm(workload)}
    found = Findings(race(contenders, rounds, steps=10))
    _against_fbgemm(found, "Speed against FBGEMM, with 20 ids a bag", at_least=1)
    found.same_loss(*contenders)
    return found


def rules(rounds: int) -> Findings:
    found, (adagrad, *others) = Findings(), RULES
    for number, start in enumerate(range(0, len(others), _RULES_AT_ONCE), 1):
        group, baseline = others[start : start + _RULES_AT_ONCE], f"{adagrad}, race {number}"
        named = {baseline: adagrad} | {rule: rule for rule in group}
        contenders = {name: Contender("trainer:step", {"rule": r}) for name, r in named.items()}
        found.timings |= race(contenders, rounds, steps=20)
        for rule in group:
            found.ratio(f"Time of {rule} against Adagrad", rule, baseline, at_most=1.5)
    return found


def fit(rounds: int) -> Findings:
    """As a user's own script runs it, with the allocator as it comes."""
    found = Findings()
    stock = {"layers": "stock", "optimizer": "stock"}
    collection = {"EmbeddingCollection": {"layers": "rowwise", "optimizer": "rowwise"}}
    collection["EmbeddingCollection, stacked"] = {"layers": "stacked", "optimizer": "rowwise"}
    swapped = {"only the optimizer swapped": {"layers": "stock", "optimizer": "rowwise"}}
    for backend, ours in {"TensorFlow": collection | swapped, "JAX": collection}.items():
        contenders = {
            f"{backend}, {name}": Contender(
                "keras_models:fit", options, environment=backend.lower(), is_tuned=False
            )
            for name, options in {"stock": stock, **ours}.items()
        }
        found.timings |= race(contenders, rounds, steps=_STEPS_AN_EPOCH)
        baseline, *others = contenders
        for name in others:
            found.ratio(f"Speed of fit on {name}", baseline, name, at_least=4)
    found.same_loss(*found.timings)
    return found


def _on_torch(function: str, rows: int = Workload.rows, **options: object) -> Contender:
    return Contender(function, options, Workload(rows=rows), "torch", is_tuned=False)


def fit_on_torch(rounds: int) -> Findings:
    """Times `fit` and plain loops. A turn is short, since a stock step takes a second."""
    ours = partial(_on_torch, "keras_models:fit", optimizer="rowwise")
    loop = partial(_on_torch, "torch_loops:epoch", device="cpu")
    contenders = {
        "fit, stock": _on_torch("keras_models:fit", layers="stock", optimizer="stock"),
        "fit, EmbeddingCollection": ours(layers="rowwise"),
        "fit, stacked": ours(layers="stacked"),
        "fit, stacked, jit_compile": ours(layers="stacked", jit_compile=True),
        "A plain loop, Embedding(sparse=True)": loop(tables="Embedding"),
        "A plain loop, stacked": loop(tables="rowwise"),
    }
    stock, separate, stacked, _, *loops = contenders
    found = Findings(race(contenders, rounds, steps=20))
    found.ratio("Speed of fit against stock Keras", stock, separate, at_least=8)
    found.ratio("The same, stacked", stock, stacked, at_least=12)
    found.ratio("Speed of a plain loop against PyTorch's own", *loops)
    found.same_loss(*contenders)
    return found


def rows_on_torch(rounds: int) -> Findings:
    """Times each way to train on PyTorch with ten times the rows."""
    fit = partial(_on_torch, "keras_models:fit", optimizer="rowwise")
    ways = {
        "fit": partial(fit, layers="rowwise"),
        "fit, stacked, jit_compile": partial(fit, layers="stacked", jit_compile=True),
        "A plain loop, stacked": partial(
            _on_torch, "torch_loops:epoch", device="cpu", tables="rowwise"
        ),
    }
    found = Findings()
    for name, make in ways.items():
        pair = {f"{name}, {count:,} rows": make(rows=count) for count in (1_000_000, 100_000)}
        found.timings |= race(pair, rounds, steps=20)
        found.ratio(f"{name}: time with ten times the rows", *pair, at_most=1.5)
    return found


def slots(rounds: int) -> Findings:
    """The slots that each optimizer makes for one table."""
    import keras

    import rowwise

    workload, found = Workload(rows=1_000_000), Findings()
    table = keras.Variable("zeros", (workload.rows, workload.width), name="embeddings")
    optimizers = {
        "SM3": rowwise.SM3(),
        "Adagrad": rowwise.SparseOptimizer(RULES["sparse_adagrad"]),
        "Adam": rowwise.SparseOptimizer(RULES["sparse_adam"]),
    }
    for name, optimizer in optimizers.items():
        optimizer.build([table])
        size = sum(slot.value.numpy().nbytes for slot in optimizer.own_slots())
        found.figures.append(Figure(f"Slots of a 128 MB table under {name}", size / 1e6, " MB"))
    return found
