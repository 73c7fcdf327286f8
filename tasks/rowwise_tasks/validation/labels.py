"""Checks a spec's labels, and the settings that decide how a model is judged on them."""

from collections.abc import Iterator

from rowwise.families.base import ModelFamily
from rowwise.families.monitor import has_direction
from rowwise.families.tasks import TASKS
from rowwise.settings.checks import suggest
from rowwise.settings.faults import Fault
from rowwise_tasks.data import labels
from rowwise_tasks.spec.data import Data, LabelSpec
from rowwise_tasks.spec.job import JobSpec


def label_faults(spec: JobSpec) -> Iterator[Fault]:
    """Yield the faults in the labels, the task and the metrics."""
    data = spec.data
    yield from (x.under("data") for x in (_beside_labels if data.labels else _one_label)(data))
    for column, label in (data.labels or {}).items():
        yield from (x.under("data", "labels", column) for x in _class_faults(label, "task"))
    if data.negative_sample_rate and not spec.task.has_classes:
        detail = "negative_sample_rate needs a single label, whose task is 'binary'. Remove it."
        yield Fault(("data", "negative_sample_rate"), detail)
    yield from _metric_faults(spec)


def family_faults(spec: JobSpec, family: ModelFamily) -> Iterator[Fault]:
    """Yield a fault if the model cannot train on these labels, or in this precision."""
    if spec.task.has_heads and not family.has_heads:
        detail = (
            f"A {spec.model.type} model has one score, and data.labels needs a head for each "
            f"label. Set model.type to one such as 'mlp', 'dcn' or 'mmoe'."
        )
        yield Fault(("model", "type"), detail)
    if spec.training.precision.startswith("mixed") and not family.computes_in_any_dtype:
        detail = (
            f"A {spec.model.type} model chooses its own layers' types, so a mixed precision would "
            "not reach them. Remove it."
        )
        yield Fault(("training", "precision"), detail)


def _beside_labels(data: Data) -> Iterator[Fault]:
    for field in ("label", "task", "positive_label", "negative_label"):
        if getattr(data, field) is not None:
            detail = f"With data.labels, each label has settings of its own. Remove data.{field}."
            yield Fault((field,), detail)


def _one_label(data: Data) -> Iterator[Fault]:
    if data.task is None:
        yield Fault(("task",), "task is missing. Set it to 'regression', 'binary' or 'retrieval'.")
    ranks_items = data.task is not None and TASKS[data.task].ranks_items
    if ranks_items and data.label is not None:
        detail = "Retrieval takes no label, as each row is a positive example. Remove data.label."
        yield Fault(("label",), detail)
    if not ranks_items and data.label is None:
        yield Fault(("label",), "label is missing. Set it to the column to predict.")
    yield from _class_faults(data, "data.task")


def _class_faults(label: Data | LabelSpec, task_field: str) -> Iterator[Fault]:
    positive, negative = label.positive_label, label.negative_label
    if positive is not None and not (label.task and TASKS[label.task].has_classes):
        yield Fault(
            ("positive_label",),
            f"positive_label needs the task 'binary'. Set {task_field} to that, or remove "
            "positive_label.",
        )
    if negative is not None and positive is None:
        yield Fault(
            ("negative_label",),
            "negative_label needs a positive_label. Add one, or remove negative_label.",
        )
    if both := labels.spellings(positive) & labels.spellings(negative):
        yield Fault(
            ("negative_label",),
            f"Both positive_label and negative_label list {labels.listed(both)}. Keep each label "
            "in only one of them.",
        )


def _metric_faults(spec: JobSpec) -> Iterator[Fault]:
    data, training, task = spec.data, spec.training, spec.task
    names = task.metric_names(spec.top_k, has_groups=bool(data.group_column))
    if data.group_column and names == task.metric_names(spec.top_k, has_groups=False):
        detail = "group_column gives the gauc of a binary label, and there is none. Remove it."
        yield Fault(("data", "group_column"), detail)
    if training.top_k and not (task.ranks_items or data.group_column):
        detail = "top_k needs rows to rank together. Set data.group_column, or remove top_k."
        yield Fault(("training", "top_k"), detail)
    if training.calibration and task.ranks_items:
        detail = "Retrieval has no label to calibrate against. Remove calibration."
        yield Fault(("training", "calibration"), detail)
    usable = list(filter(has_direction, names))
    if training.monitor and training.monitor not in usable:
        needs_group = training.monitor in task.metric_names(spec.top_k, has_groups=True)
        hint = "It needs data.group_column. " * (needs_group and has_direction(training.monitor))
        detail = f"This job cannot monitor {training.monitor!r}. {hint}"
        yield Fault(("training", "monitor"), detail + suggest(training.monitor, usable))
    if data.lacks_validation and data.test is None:
        for field in ("group_column", "segments"):
            if getattr(data, field):
                detail = f"{field} needs validation or test rows. Add some, or remove it."
                yield Fault(("data", field), detail)
