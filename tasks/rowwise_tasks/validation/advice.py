"""Warns of settings that are valid, but would hardly train or would have no effect."""

import math
import re
from collections.abc import Iterator

from rowwise.families.architecture import Architecture
from rowwise.families.factorization import Factorization
from rowwise.families.layers import DeepFamily
from rowwise.settings import parameters, stock
from rowwise.settings.faults import Fault
from rowwise.settings.layout import OptimizerLayout
from rowwise.settings.optimizers import OptimizerSettings, SM3Settings
from rowwise_tasks.spec.defaults import suitable_accumulator
from rowwise_tasks.spec.job import JobSpec

# A row's first step, as a share of one example's gradient, below which it hardly trains.
# About 0.03 trains well.
_SMALL_STEP = 0.005
_SMALL_RATES: dict[type, float] = {stock.Adadelta: 0.01}  # Its paper uses a rate of 1.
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
    """Yield the warnings about a valid spec's optimizers, model, sources and tables."""
    shapes = architecture.shapes()
    for name in spec.optimizers:
        settings = layout.optimizers[name]
        if not (owned := [path for path, owner in layout.owners.items() if owner == name]):
            yield Fault(("optimizer", name), "All that it matches is frozen, so it trains nothing.")
            continue
        tables = [path for path in owned if path.startswith("tables/")]
        warnings = list(_on_any_variables(settings, only_tables=tables == owned))
        if tables:
            floats = sum(math.prod(shapes[path]) for path in tables)
            warnings += _on_tables(settings, spec.training.batch_size, floats)
        yield from (fault.under("optimizer", name) for fault in warnings)
    yield from warmup_advice(spec, spec.training.max_steps or 0)
    if type(architecture.family) is Factorization and len(architecture.features) == 1:
        yield Fault(
            ("model", "type"),
            "A factorization of one feature has no pairs, and learns only biases. Add a feature, "
            "or set model.type to 'mlp'.",
        )
    family = architecture.family
    has_layers = any(re.search(r"/(hidden|bottom|user|item|block)_0/", path) for path in shapes)
    if isinstance(family, DeepFamily) and family.dropout and not has_layers:
        yield Fault(
            ("model", "dropout"), "dropout has no effect, as the model has no hidden layer."
        )
    if len(set(spec.data.all_sources)) < len(spec.data.all_sources):
        yield Fault(
            ("data",),
            "One data set is named twice in data, so its rows count twice, or the model is "
            "evaluated on rows that it trained on. Name each source once.",
        )
    for name, table in architecture.tables.items():
        if table.rows == 1:
            yield Fault(("embedding",), f"The table {name!r} will know no id. Lower its min_count.")
    shared = spec.embedding.embedding_dim
    if shared and shared not in spec.embedding.widths.values():
        yield Fault(
            ("embedding", "embedding_dim"),
            "embedding.embedding_dim has no effect, as each table sets its own. Remove it.",
        )


def warmup_advice(spec: JobSpec, total_steps: int) -> Iterator[Fault]:
    """Yield a warning for each optimizer whose warm-up lasts for all of a job's steps.

    Validation knows only `max_steps`, so the trainer asks again once it has counted the rows. The
    message leaves `total_steps` out, so that the second warning is recognized as a repeat.
    """
    for name, entry in spec.optimizers.items():
        if entry.schedule and entry.schedule.warmup_steps >= total_steps > 0:
            yield Fault(
                ("optimizer", name, "schedule", "warmup_steps"),
                f"The job ends within the warm-up of the optimizer {name!r}. Lower its "
                "warmup_steps, or train for more steps.",
            )


def _on_any_variables(settings: OptimizerSettings, only_tables: bool) -> Iterator[Fault]:
    """Yield the warnings about an optimizer that hold whichever variables it owns."""
    arguments = settings.arguments()
    rate = settings.learning_rate
    if rate < _SMALL_RATES.get(type(settings), 1e-6):
        how = "hardly" if rate else "not"
        yield Fault(
            ("learning_rate",),
            f"At a learning_rate of {rate}, this optimizer's variables will {how} train. Raise it.",
        )
    if arguments.get("use_gradient_accumulation") is False:
        yield Fault(
            ("use_gradient_accumulation",),
            "use_gradient_accumulation has no effect off a TPU, or on its default_device: the "
            "gradients of repeated ids are always summed. Remove it.",
        )
    if arguments.get("multiply_weight_decay_factor_by_learning_rate") and not arguments.get(
        "weight_decay_factor"
    ):
        yield Fault(
            ("multiply_weight_decay_factor_by_learning_rate",),
            "multiply_weight_decay_factor_by_learning_rate has no effect without a "
            "weight_decay_factor. Set one, or remove it.",
        )
    if arguments.get("allow_zero_accumulator"):
        yield Fault(
            ("allow_zero_accumulator",),
            "allow_zero_accumulator has no effect off a TPU, or on its default_device: an "
            "accumulator of 0 is always safe. Remove it.",
        )
    if isinstance(settings, SM3Settings) and settings.momentum and only_tables:
        yield Fault(
            ("momentum",),
            "momentum has no effect, as SM3 updates tables without momentum. Remove it.",
        )


def _on_tables(settings: OptimizerSettings, batch_size: int, floats: int) -> Iterator[Fault]:
    """Yield the warnings about an optimizer that owns tables with `floats` weights in all."""
    step = settings.learning_rate / batch_size
    if field := _ACCUMULATORS.get(type(settings)):
        start, suitable = getattr(settings, field), suitable_accumulator(batch_size)
        if start > 2 * suitable and step / math.sqrt(start) < _SMALL_STEP:
            yield Fault(
                (field,),
                f"The tables will hardly train with an accumulator that starts at {start}: the "
                f"loss is a mean, so one example's gradient is 1/{batch_size} of its own. Set "
                f"{field} to about {suitable}.",
            )
    if isinstance(settings, _UNSCALED):
        momentum = getattr(settings, "momentum", 0)
        if 0 < step < _SMALL_STEP / 5 * (1 - momentum):
            yield Fault(
                ("learning_rate",),
                f"The tables will hardly train: the loss is a mean, so a row moves by {step:.1e} "
                "times an example's gradient. Try a learning_rate of about "
                f"{0.01 * batch_size * (1 - momentum):.2g}, or the type sparse_adagrad.",
            )
    if settings.walks_table and floats > _LARGE_TABLES:
        yield Fault(
            ("type",),
            f"Each step will walk all {floats:,} weights of this optimizer's tables. To update "
            "only the rows that a batch looks up, use a lazy sparse_* type, or sm3 or yogi with "
            "lazy: true, and no weight_decay.",
        )
