"""Validates a warm start: what it inherits from its parent's spec, and what it cannot change."""

import copy
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import json_merge_patch

from rowwise.settings.faults import Fault
from rowwise_tasks.data.sources import Sources
from rowwise_tasks.spec import parsing
from rowwise_tasks.spec.data import SPLITS
from rowwise_tasks.spec.defaults import with_defaults, with_notations
from rowwise_tasks.spec.fields import Path
from rowwise_tasks.spec.job import Embedding, JobSpec
from rowwise_tasks.store.manifest import Manifest
from rowwise_tasks.validation import compatibility
from rowwise_tasks.validation.plan import Plan, validate
from rowwise_tasks.validation.side_files import with_features
from rowwise_tasks.validation.trees import inherited_tree_advice, inherited_tree_faults

_REMEDY = "Keep it as it was, or remove warm_start."
_SPLITTING = ("validation_fraction", "leave_last_out", "time_column")


def validate_warm_start(
    sources: Sources,
    stored: dict[str, Any],
    given: dict[str, Any],
    saved: Manifest,
    notations: dict[str, Any],
    limit: int,
) -> Plan:
    """Return the plan of a job that starts from another job's checkpoint.

    Args:
        sources: Finds the files that the spec names.
        stored: The parent's spec.
        given: The new job's spec, which may leave out what it inherits.
        saved: The manifest of the checkpoint to start from.
        notations: How the parent's training files wrote their numbers and dates.
        limit: The most bytes of main memory that the job may need.

    Raises:
        Invalid: If the spec has faults, or does not fit the parent's weights.
    """
    document = with_notations(inherited(stored, given), notations)
    parsed, unreadable = parsing.parse(document)
    parent, spec = JobSpec.model_validate(stored), with_defaults(with_features(sources, parsed))
    forbidden = [
        *_data_faults(parent, spec),
        *_embedding_faults(parent.embedding, spec.embedding),
        *(
            _misfit(path, "whose weights belong to its own model")
            for path in compatibility.model_changes(parent, spec)
        ),
    ]

    def misfits_first(faults: list[Fault], misfits: list[Fault]) -> list[Fault]:
        known = {fault.path for fault in faults}
        further = [x for x in parsing.unexplained(misfits, unreadable) if x.path not in known]
        return [*further, *faults]

    plan = compatibility.compatible_plan(
        lambda: validate(sources, document, limit, saved.table_rows(parent.embedding.widths)),
        parent,
        spec,
        forbidden=forbidden,
        others=inherited_tree_faults(parent, spec),
        merge=misfits_first,
        action="A warm start",
        remedy=_REMEDY,
    )
    advice = [*_advice(document, given), *inherited_tree_advice(parent, spec, saved.state)]
    return replace(plan, warnings=[*plan.warnings, *map(str, advice)])


def _advice(document: dict[str, Any], given: dict[str, Any]) -> Iterator[Fault]:
    """Yield a warning if the job inherits several epochs, which would overfit a few new rows."""
    epochs = (document.get("training") or {}).get("epochs") or 0
    if epochs > 1 and not {"epochs", "max_steps"} & (given.get("training") or {}).keys():
        yield Fault(
            ("training", "epochs"),
            f"epochs is the parent's {epochs}, which is enough to overfit a few new rows. Set "
            "training.epochs: 1 suits a day's rows.",
        )


def inherited(stored: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    """Return a warm start's whole spec, from its parent's spec and the fields that it gives.

    A spec that leaves out `data.task` copies its parent's, apart from the sources, and is applied
    to that as a JSON merge patch. A spec with `data.task` stands on its own, and inherits only an
    `embedding`, `model`, `trees` or `optimizer` that it lacks.
    """
    data, base = given.get("data", {}), copy.deepcopy(stored)
    base.get("trees", {}).pop("refit", None)  # Or each night would grow trees on one day's rows.
    if not isinstance(data, dict) or "task" in data:
        sections = "embedding", "model", "trees", "optimizer"
        return {key: base[key] for key in sections if key in base} | given
    base.pop("warm_start", None)
    dropped: set[str] = set(SPLITS)
    if "validation" in data:
        dropped.update(_SPLITTING)
    elif data.keys() & set(_SPLITTING[:2]):
        dropped.update(_SPLITTING[:2])
    if data.get("validation_fraction") == 0:  # These would have no rows to work on.
        dropped.add("time_column")
        dropped.update(() if "test" in data else ("group_column", "segments"))
        for field in ("eval_every_steps", "early_stopping_patience", "monitor", "calibration"):
            base["training"].pop(field, None)
        if "group_column" in dropped and base["data"].get("group_column"):
            base["training"].pop("top_k", None)
    if base["data"].get("history"):
        dropped.discard("time_column")
    base["data"] = {key: value for key, value in base["data"].items() if key not in dropped}
    if isinstance(training := given.get("training"), dict) and training.get("max_steps") == 0:
        base["data"]["train"] = stored["data"]["train"]  # No step is taken, so no new id is wanted.
    if base["training"].get("max_steps") == 0:
        del base["training"]["max_steps"]
    return json_merge_patch.merge(base, copy.deepcopy(given))


def _misfit(path: Path, reason: str) -> Fault:
    field = ".".join(map(str, path))
    return Fault(path, f"{field} differs from the parent's, {reason}. {_REMEDY}")


def _data_faults(parent: JobSpec, spec: JobSpec) -> Iterator[Fault]:
    old, new = parent.data, spec.data
    heads = [{name: x.task for name, x in (data.labels or {}).items()} for data in (old, new)]
    if heads[0] != heads[1]:
        yield _misfit(("data", "labels"), f"whose weights are for {heads[0] or old.task}")
    elif old.task != new.task:
        yield _misfit(("data", "task"), f"whose weights are for {old.task}")
    if old.numeric != new.numeric:
        yield _misfit(("data", "numeric"), f"whose weights take {old.numeric}, in that order")
    elif any(
        before.unfitted != after.unfitted
        for before, after in ((old.transform_of(c), new.transform_of(c)) for c in old.numeric)
    ):
        yield _misfit(("data", "transforms"), "whose fitted transforms are kept")
    for field in ("user", "item") if old.roles else ():
        if getattr(old, field) != getattr(new, field):
            yield _misfit(("data", field), f"whose histories are keyed by {getattr(old, field)!r}")
    if old.history != new.history:
        yield _misfit(("data", "history"), "whose stored histories were made with other settings")
    if set(old.item_features or ()) != set(new.item_features or ()):
        yield _misfit(("data", "item_features"), "which stored only its own item features")


def _embedding_faults(old: Embedding, new: Embedding) -> Iterator[Fault]:
    """Yield the changes that do not fit the parent's tables, in the short form or the long."""
    if old.table_of != new.table_of:
        reads = ", ".join(f"{column!r} from {table!r}" for column, table in old.table_of.items())
        field = "columns" if new.columns else "features"
        yield _misfit(("embedding", field), f"whose weights read {reads}")
        return
    for column in sorted(old.multi.keys() | new.multi.keys()):
        ways = (each.multi.get(column) for each in (old, new))
        if len({how and how._replace(separator=None) for how in ways}) > 1:
            yield _misfit(
                ("embedding", "features", column), "which combined this column's ids another way"
            )
    for name, before in old.all_tables.items():
        if (after := new.all_tables.get(name)) is None:
            continue
        place: Path = ("embedding", "tables", name) if name in new.tables else ("embedding",)
        if old.widths[name] != new.widths[name]:
            yield _misfit(
                (*place, "embedding_dim"), f"where {name!r} has rows of width {old.widths[name]}"
            )
        size, wanted = before.vocabulary_size or 0, after.vocabulary_size or 0
        if before.ids != after.ids:
            yield _misfit((*place, "ids"), f"where {name!r} has {before.ids!r} ids")
        elif wanted < size or (wanted > size and before.ids == "hash"):
            yield _misfit((*place, "vocabulary_size"), f"whose ids have their rows among {size:,}")
