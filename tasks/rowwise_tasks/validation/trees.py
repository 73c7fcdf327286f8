"""Checks that a spec's boosted trees have what they need: a label, inputs and validation rows."""

from collections.abc import Iterator

from rowwise.encoding.bags import sequences_of
from rowwise.settings.faults import Fault
from rowwise_tasks.spec.job import JobSpec
from rowwise_tasks.store.manifest import RunState

_PATH = ("trees",)


def tree_faults(spec: JobSpec) -> Iterator[Fault]:
    """Yield the faults in a spec's `trees`. `inherited_tree_faults` has a warm start's."""
    if not spec.trees:
        return
    if spec.task.ranks_items:
        yield Fault(_PATH, "Retrieval has no label for trees to predict. Remove trees.")
    elif not (spec.data.numeric or spec.table_of.keys() - sequences_of(spec.multi).keys()):
        detail = "Trees read no sequence, and there is no other input. Add one, or remove trees."
        yield Fault(_PATH, detail)
    elif not spec.warm_start:
        yield from _growing_faults(spec)
        if spec.trees.refit:
            detail = "refit needs a warm start, as a new job always grows its trees. Remove it."
            yield Fault((*_PATH, "refit"), detail)


def tree_advice(spec: JobSpec) -> Iterator[Fault]:
    """Yield a warning if `all_rows` has no held-out rows to add."""
    if spec.trees and spec.trees.all_rows and spec.data.validation and not spec.warm_start:
        detail = "all_rows has no effect, as trees never learn from data.validation. Remove it."
        yield Fault((*_PATH, "all_rows"), detail)


def inherited_tree_advice(parent: JobSpec, spec: JobSpec, saved: RunState) -> Iterator[Fault]:
    """Yield the warnings about a warm start whose parent has trees."""
    if parent.trees and not spec.trees and saved.calibration and not spec.training.calibration:
        yield Fault(
            _PATH,
            "The model loses its parent's calibration, which was fitted with the trees. To fit a "
            "new one, give it validation rows and set training.calibration.",
        )
    keeps_trees = parent.trees and spec.trees and not spec.trees.refit
    if keeps_trees and parent.data.label != spec.data.label:
        yield Fault(
            _PATH,
            f"The parent's trees are kept, and they predict {parent.data.label!r}. If "
            f"{spec.data.label!r} is not just a new name for that, set trees.refit.",
        )


def inherited_tree_faults(parent: JobSpec, spec: JobSpec) -> Iterator[Fault]:
    """Yield the faults in a warm start's `trees`, which are its parent's unless it refits them."""
    if not spec.trees:
        return
    if spec.trees.refit or not parent.trees:
        yield from _growing_faults(spec)
        return
    for name, value in spec.trees:
        if name != "refit" and value != getattr(parent.trees, name):
            yield Fault(
                (*_PATH, name),
                f"trees.{name} would have no effect, as the parent's trees are kept. Set "
                "trees.refit to grow new ones, or keep it as it was.",
            )


def _growing_faults(spec: JobSpec) -> Iterator[Fault]:
    if spec.data.lacks_validation:
        yield Fault(
            _PATH,
            "New trees need validation rows, which choose their number and their weight. Raise "
            "data.validation_fraction, or remove trees.",
        )
