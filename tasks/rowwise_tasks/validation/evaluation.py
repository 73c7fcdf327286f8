"""Validates an evaluation, whose spec is its model's with the rows to score as `data.test`."""

from collections.abc import Mapping, Sequence
from typing import Any

from rowwise.settings.faults import Fault
from rowwise_tasks.data.sources import Sources
from rowwise_tasks.errors import Invalid
from rowwise_tasks.spec import parsing
from rowwise_tasks.spec.defaults import with_notations
from rowwise_tasks.spec.job import JobSpec
from rowwise_tasks.validation.survey import expanded, survey_of_test


def validate_evaluation(
    sources: Sources,
    stored: dict[str, Any],
    request: dict[str, Any],
    classes: Mapping[str, Sequence[str]],
    notations: dict[str, Any],
) -> tuple[JobSpec, list[str]]:
    """Return an evaluation's spec and its warnings.

    Args:
        sources: Finds the files to score.
        stored: The spec of the job that trained the model.
        request: The request's `data` and, if it names one, its `accelerator`.
        classes: The text labels of the model's training rows.
        notations: How the model's training files wrote their numbers and dates.

    Raises:
        Invalid: With faults that point into the request, and not into the spec.
    """
    data = stored["data"] | {"test": request["data"]}
    document = with_notations(stored | {"data": data}, notations)
    document["accelerator"] = request.get("accelerator") or stored["accelerator"]
    try:
        spec, faults = parsing.parse(document)
    except Invalid as error:
        raise Invalid(list(map(_in_request, error.faults))) from None
    if faults or (faults := (survey := survey_of_test(sources, spec, classes)).faults):
        raise Invalid(list(dict.fromkeys(map(_in_request, faults))))
    return expanded(sources, spec, ["test"]), [str(_in_request(x)) for x in survey.warnings]


def _in_request(fault: Fault) -> Fault:
    """Point a fault at the request's `data`. Even a missing column is the file's fault here."""
    inner = fault.path[2:] if fault.path[:2] == ("data", "test") else ()
    return Fault(("data", *inner), fault.detail)
