"""Checks that a spec's boosted trees have what they need: a label, inputs and validation rows."""

from collections.abc import Iterator

from rowwise.encoding.bags import sequences_of
from rowwise.settings.faults import Fault
from rowwise_tasks.spec.job import JobSpec

_PATH = ("trees",)


def tree_faults(spec: JobSpec) -> Iterator[Fault]:
    """Yield the faults in a spec's `trees`. `inherited_tree_faults` has more for a warm start."""
    if not spec.trees:
        return
    if spec.task.ranks_items:
        yield Fault(_PATH, "Retrieval has no label for trees to predict. Remove trees.")
    elif not (spec.data.numeric or spec.table_of.keys() - sequences_of(spec.multi).keys()):
        detail = "Trees read no sequence, and there is no other input. Add one, or remove trees."
        yield Fault(_PATH, detail)
    elif not spec.warm_start:
        yield from _growing_faults(spec)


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
    if spec.data.validation is None and spec.data.validation_fraction == 0:
        yield Fault(
            _PATH,
            "New trees need validation rows, which choose their number and their weight. Raise "
            "data.validation_fraction, or remove trees.",
        )
