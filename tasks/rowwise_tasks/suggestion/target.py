"""Chooses the task from the label's values."""

import re
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rowwise.arrays import Array
from rowwise.settings.faults import Fault
from rowwise_tasks.data import cells, labels
from rowwise_tasks.data.sources import BadFile
from rowwise_tasks.errors import Invalid
from rowwise_tasks.suggestion.profiles import Profile
from rowwise_tasks.suggestion.uses import seems_numeric

_AFFIRMING = {"yes", "y", "t", "true", "1", "positive", "click", "clicked", "ja", "oui", "si", "sí"}
_DENYING = re.compile(r"(no|not|non|none|n|f|false|negative|nein)([\W_]|$)", re.IGNORECASE)


class Target(NamedTuple):
    """A task for a label, with the label as numbers and a comment on the choice."""

    fields: dict[str, Any]
    """The fields to add to the spec's `data`."""
    values: Array
    comment: str


def target_of(label: Profile, positive: list[str] | None, is_whole_file: bool) -> Target:
    """Choose regression or a binary task for a label, and the positive class of the latter.

    Args:
        label: The label's column.
        positive: The positive labels, if the user named them.
        is_whole_file: Whether the sample has every row, so that a class that it lacks is absent.

    Raises:
        Refusal: If the column has blanks, or is neither numbers nor two classes.
    """
    if positive is None and label.distinct > 2 and seems_numeric(label):
        raise BadFile(label.why_no_numbers)
    texts = cells.normalized(label.texts)
    counted = {x["values"]: x["counts"] for x in pc.value_counts(texts).to_pylist()}
    if blanks := len(texts) - len(label.filled):
        first = f", first in {label.first_blank}" * bool(label.first_blank)
        raise _refusal(
            f"{label.name!r} is blank in {blanks:,} of the rows{first}. "
            "Fill those in, or remove them."
        )
    if len(counted) < 2 and is_whole_file:
        raise _refusal(
            f"{label.name!r} is {labels.listed(counted)} in all rows. Name another column."
        )
    fields: dict[str, Any] = {"label": label.name, "task": "binary"}
    if positive is None and counted.keys() <= {"0", "1", "true", "false"}:
        values = _is_among(texts, {"1", "true"})
        return Target(fields, values, f"{values.mean():.1%} of the rows are positive.")
    if positive is None and label.numbers is not None and len(counted) != 2:
        span = f"The labels run from {label.present.min():g} to {label.present.max():g}."
        return Target(fields | {"task": "regression"}, label.numbers, span)
    if positive is None and len(counted) != 2:
        raise _refusal(
            f"{label.name!r} has the values {labels.listed(counted)}. A label is a number or one "
            "of two classes, so name those that are positive in positive_label."
        )
    chosen = labels.spellings(positive) or {_likelier_positive(counted, texts, label.numbers)}
    if is_whole_file and (absent := chosen - counted.keys()):
        detail = f"No row has {labels.listed(absent)}. The labels are {labels.listed(counted)}."
        raise Invalid([Fault(("positive_label",), detail)])
    fields["positive_label"] = sorted(chosen)
    if others := sorted(counted.keys() - chosen):
        fields["negative_label"] = others
    values = _is_among(texts, chosen)
    return Target(
        fields, values, f"{labels.listed(chosen)} is positive, in {values.mean():.1%} of the rows."
    )


def _likelier_positive(counted: dict[str, int], texts: pa.Array, numbers: Array | None) -> str:
    """Return the likelier positive of two labels.

    Of numbers it is the higher. Of words it is one that affirms, or else one that does not deny, or
    else the rarer.
    """
    if numbers is not None:
        return texts[numbers.argmax()].as_py()
    return min(
        counted,
        key=lambda text: (
            text.lower() not in _AFFIRMING,
            bool(_DENYING.match(text)),
            counted[text],
            text,
        ),
    )


def _is_among(texts: pa.Array, chosen: set[str]) -> Array:
    return pc.is_in(texts, pa.array(chosen)).to_numpy(zero_copy_only=False).astype(np.float64)


def _refusal(detail: str) -> Invalid:
    return Invalid([Fault(("label",), detail)])
