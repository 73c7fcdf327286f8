"""The defaults for what a spec leaves out. They are written into the stored spec."""

from typing import Any

from rowwise.families.several_labels import SeveralLabels
from rowwise.families.tasks import TASKS
from rowwise_tasks.spec.job import JobSpec, Optimizer

_EPOCHS = 10
_HIDDEN_IDS = 0.2
_VALIDATION_FRACTION = 0.1


def with_defaults(spec: JobSpec) -> JobSpec:
    """Return the spec with its default optimizers, length, split and table widths filled in."""
    changes: dict[str, Any] = {}
    if spec.optimizer is None:
        changes["optimizer"] = default_layout(spec)
    # In a merge patch, null asks for the default. So "off" is stored as 0.
    training = {"checkpoint_every_seconds": spec.training.checkpoint_every_seconds or 0}
    if spec.training.epochs is None and spec.training.max_steps is None:
        training["epochs"] = _EPOCHS
    if spec.data.items and spec.data.item_features and spec.training.hide_item_ids is None:
        training["hide_item_ids"] = _HIDDEN_IDS
    changes["training"] = spec.training.model_copy(update=training)
    data = spec.data
    if data.validation is None and data.validation_fraction is None and not data.leave_last_out:
        changes["data"] = data.model_copy(update={"validation_fraction": _VALIDATION_FRACTION})
    widths = spec.embedding.widths
    tables = {
        name: table.model_copy(update={"embedding_dim": widths[name]})
        for name, table in spec.embedding.tables.items()
    }
    shared = widths[spec.embedding.columns[0]] if spec.embedding.columns else None
    changes["embedding"] = spec.embedding.model_copy(
        update={"tables": tables, "embedding_dim": spec.embedding.embedding_dim or shared}
    )
    return spec.model_copy(update=changes)


def monitor_in(stored: dict[str, Any]) -> str:
    """Return the name of the metric that a stored spec monitors, without parsing all of it."""
    task = TASKS.get(stored["data"].get("task"), SeveralLabels)
    return stored["training"].get("monitor") or task.monitor.name


def with_notations(document: dict[str, Any], notations: dict[str, Any]) -> dict[str, Any]:
    """Return an unparsed spec with a model's notations added. The spec's own entries win."""
    data = document.get("data")
    if not notations or not isinstance(data, dict):
        return document
    given = data.get("notations") or {}
    merged = notations | given if isinstance(given, dict) else given
    return document | {"data": data | {"notations": merged}}


def suitable_accumulator(batch_size: int, examples: float = 10) -> float:
    """Return an initial Adagrad accumulator that suits a batch size.

    The value is what a row would accumulate from `examples` examples, so that a rare id's first few
    gradients do not throw its row far. It depends on the batch size because the loss is a mean,
    which scales each example's gradient by 1 / batch_size.
    """
    return float(f"{examples / batch_size**2:.1e}")


def default_layout(spec: JobSpec) -> dict[str, Optimizer]:
    """Return the default optimizers: sparse Adagrad for the tables, and Yogi for the rest.

    A sequential model gets Adam for both.
    """
    if spec.model.kind.is_sequential:
        adam = {"variables": ["tables/*"], "type": "sparse_adam", "learning_rate": 0.003}
        layout = {"tables": adam, "dense": adam | {"variables": ["dense/*"], "type": "adam"}}
        return {name: Optimizer.model_validate(entry) for name, entry in layout.items()}
    is_deep = spec.model.type != "factorization"
    examples = 1 if spec.task.ranks_items else 10  # A softmax has smaller gradients.
    tables = {
        "variables": ["tables/*"],
        "type": "sparse_adagrad",
        "learning_rate": 0.1,
        "initial_accumulator": suitable_accumulator(spec.training.batch_size, examples),
    }
    dense = {"variables": ["dense/*"], "type": "yogi", "learning_rate": 0.003 if is_deep else 0.01}
    return {"tables": Optimizer.model_validate(tables), "dense": Optimizer.model_validate(dense)}
