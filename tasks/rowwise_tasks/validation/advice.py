"""Warnings: settings that are valid, but would hardly train or do nothing."""

import math
from collections.abc import Iterator

from rowwise.families.architecture import Architecture
from rowwise.families.factorization import Factorization
from rowwise.settings import parameters, stock
from rowwise.settings.faults import Fault
from rowwise.settings.layout import OptimizerLayout
from rowwise.settings.optimizers import OptimizerSettings, SM3Settings
from rowwise_tasks.spec.defaults import suitable_accumulator
from rowwise_tasks.spec.job import JobSpec

# The first step of a row, as a share of one example's gradient. 0.03 trains well.
_FEEBLE_STEP = 0.005
_FEEBLE_RATES: dict[type, float] = {stock.Adadelta: 0.01}  # Its paper uses a rate of 1.
_LARGE_TABLES = 1_000_000
_ACCUMULATORS: dict[type, str] = {
    parameters.AdagradParameters: "initial_accumulator",
    parameters.ProximalAdagradParameters: "initial_accumulator",
    parameters.FtrlParameters: "initial_accumulator_value",
    stock.Adagrad: "initial_accumulator_value",
    stock.Ftrl: "initial_accumulator_value",
}
_UNSCALED = parameters.StochasticGradientDescentParameters, parameters.MomentumParameters, stock.SGD


def advise(spec: JobSpec, architecture: Architecture, layout: OptimizerLayout) -> Iterator[Fault]:
    shapes = architecture.shapes()
    for name, settings in layout.optimizers.items():
        owned = [path for path, owner in layout.owners.items() if owner == name]
        tables = [path for path in owned if path.startswith("tables/")]
        found = list(_on_any_variables(settings, only_tables=tables == owned))
        if tables:
            floats = sum(math.prod(shapes[path]) for path in tables)
            found += _on_tables(settings, spec.training.batch_size, floats)
        schedule, steps = spec.optimizers[name].schedule, spec.training.max_steps
        if schedule and steps and schedule.warmup_steps >= steps:
            found.append(
                Fault(("schedule", "warmup_steps"), "The job ends before the warm-up does.")
            )
        yield from (fault.under("optimizer", name) for fault in found)
    if type(architecture.family) is Factorization and len(architecture.features) == 1:
        yield Fault(
            ("model", "type"),
            "A factorization of one feature has no pairs, and learns biases alone. Add a "
            "feature, or use 'mlp'.",
        )
    if len(set(spec.data.all_sources)) < len(spec.data.all_sources):
        yield Fault(
            ("data",),
            "One data set is named twice, so its rows count twice, or validate themselves.",
        )
    for name, table in architecture.tables.items():
        if table.rows == 1:
            yield Fault(("embedding",), f"The table {name!r} will know no id. Lower its min_count.")
    shared = spec.embedding.embedding_dim
    if shared and shared not in spec.embedding.widths.values():
        yield Fault(("embedding", "embedding_dim"), "It has no effect: each table sets its own.")


def _on_any_variables(settings: OptimizerSettings, only_tables: bool) -> Iterator[Fault]:
    arguments = settings.arguments()
    rate = settings.learning_rate
    if rate < _FEEBLE_RATES.get(type(settings), 1e-6):
        how = "hardly" if rate else "not"
        yield Fault(("learning_rate",), f"At {rate}, these variables will {how} train. Raise it.")
    if arguments.get("use_gradient_accumulation") is False:
        yield Fault(
            ("use_gradient_accumulation",),
            "It has no effect off a TPU, or on its default_device: repeated ids are always summed.",
        )
    if arguments.get("multiply_weight_decay_factor_by_learning_rate") and not arguments.get(
        "weight_decay_factor"
    ):
        yield Fault(
            ("multiply_weight_decay_factor_by_learning_rate",),
            "It has no effect without a weight_decay_factor.",
        )
    if arguments.get("allow_zero_accumulator"):
        yield Fault(
            ("allow_zero_accumulator",),
            "It has no effect off a TPU, or on its default_device: 0 is always safe.",
        )
    if isinstance(settings, SM3Settings) and settings.momentum and only_tables:
        yield Fault(("momentum",), "It has no effect: SM3 updates tables without momentum.")


def _on_tables(settings: OptimizerSettings, batch_size: int, floats: int) -> Iterator[Fault]:
    step = settings.learning_rate / batch_size
    if field := _ACCUMULATORS.get(type(settings)):
        start, suitable = getattr(settings, field), suitable_accumulator(batch_size)
        if start > 2 * suitable and step / math.sqrt(start) < _FEEBLE_STEP:
            yield Fault(
                (field,),
                f"The tables will hardly train with an accumulator that starts at {start}: the "
                f"loss is a mean, so one example's gradient is 1/{batch_size} of its own. Set "
                f"{field} to about {suitable}.",
            )
    if isinstance(settings, _UNSCALED):
        momentum = getattr(settings, "momentum", 0)
        if 0 < step < _FEEBLE_STEP / 5 * (1 - momentum):
            yield Fault(
                ("learning_rate",),
                f"The tables will hardly train: the loss is a mean, so a row moves by "
                f"{step:.1e} times an example's gradient. Try about "
                f"{0.01 * batch_size * (1 - momentum):.2g}, or the type sparse_adagrad.",
            )
    if settings.walks_table and floats > _LARGE_TABLES:
        yield Fault(
            ("type",),
            f"Each step will walk all {floats:,} weights of its tables. The lazy sparse_* types, "
            "sm3 and yogi with lazy: true, without weight_decay, touch only the rows looked up.",
        )
