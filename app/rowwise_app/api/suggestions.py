"""Routes that help to write a spec."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from fastapi import APIRouter
from pydantic import BaseModel, Field

from rowwise.settings.faults import Fault
from rowwise_app.api.bodies import LimitedRoute
from rowwise_app.api.parameters import Id, TheService
from rowwise_tasks.data.sources import BadFile, Upload
from rowwise_tasks.errors import Invalid
from rowwise_tasks.jobs.service import Service
from rowwise_tasks.spec.data import Format
from rowwise_tasks.spec.fields import Section
from rowwise_tasks.spec.json_schema import spec_schema
from rowwise_tasks.store import datasets
from rowwise_tasks.suggestion.sampling import sample_of
from rowwise_tasks.suggestion.spec import Goal, suggest
from rowwise_tasks.validation.restore import FIXED_PLACES

router = APIRouter(prefix="/v1", tags=["data sets"], route_class=LimitedRoute)
_EXAMPLES = 4


class Reading(Section):
    """The format in which to read a data set."""

    format: Format = Format()
    """How to read the file, as a spec's `data.format` says it. By default, as the data set's own
    format says."""


Request = TypeVar("Request", Reading, Goal)


class Column(BaseModel):
    """Statistics and example values of one column."""

    name: str
    is_numeric: bool
    distinct: int
    blank_share: float
    examples: list[str]
    unusable: str | None = Field(
        default=None, description="Why it cannot be suggested. Its statistics are then 0."
    )


class Columns(BaseModel):
    """A description of a data set's columns."""

    columns: list[Column]
    rows_read: int = Field(description="How many of the first rows the statistics describe.")
    rows: int = Field(description="The file's rows: an estimate, if not all were read.")
    warnings: list[str] = Field(description="What was skipped or guessed in reading the file.")


class Suggestion(BaseModel):
    """A suggested spec, with the reasons for its choices."""

    spec: dict[str, Any]
    comments: dict[str, str] = Field(description="Notes on the spec's fields, by JSON pointer.")
    left_out: dict[str, str] = Field(description="For each unused column, the reason.")
    warnings: list[str] = Field(description="What was skipped or guessed in reading the file.")


@contextmanager
def _reading(service: Service, dataset_id: str) -> Iterator[Upload]:
    """Yield an upload, and report a failure to read it as a fault of the request's `format`."""
    with service.database.read() as session:
        upload = Upload(service.database, datasets.get(session, dataset_id))
    try:
        yield upload
    except BadFile as error:
        raise Invalid([Fault(("format",), str(error))]) from None


def _with_format(request: Request, upload: Upload) -> Request:
    """Return the request with the data set's stored format, unless it gives one of its own."""
    if "format" in request.model_fields_set:
        return request
    return request.model_copy(update={"format": Format(**upload.dataset.format)})


@router.post("/datasets/{dataset_id}/columns")
def describe_columns(service: TheService, dataset_id: Id, request: Reading) -> Columns:
    """Describe what each column of a data set holds, when it is read in the given format."""
    with _reading(service, dataset_id) as upload:
        sample = sample_of([upload], _with_format(request, upload).format)
    columns = [
        Column(
            name=each.name,
            is_numeric=each.numbers is not None,
            distinct=each.distinct,
            blank_share=1 - len(each.filled) / sample.rows,
            examples=[text[:100] for text in each.filled[:1000].unique()[:_EXAMPLES].to_pylist()],
        )
        for each in sample.profiles
    ]
    for position, name, reason, examples in sample.unusable:
        shown = [text[:100] for text in examples[:_EXAMPLES]]
        blank = Column(
            name=name, is_numeric=False, distinct=0, blank_share=0, examples=shown, unusable=reason
        )
        columns.insert(position, blank)
    warnings = [*sample.notes, *sample.doubts.values()]
    return Columns(columns=columns, rows_read=sample.rows, rows=sample.file_rows, warnings=warnings)


@router.post("/datasets/{dataset_id}/suggest")
def suggest_spec(service: TheService, dataset_id: Id, goal: Goal) -> Suggestion:
    """Suggest a spec for a data set, as `rowwise init` does."""
    with _reading(service, dataset_id) as upload:
        goal = _with_format(goal, upload)
        spec, comments, left_out, warnings = suggest([upload], upload.name, dataset_id, goal)
    pointed = {Fault(path, "").pointer: text for path, text in comments.items()}
    return Suggestion(spec=spec, comments=pointed, left_out=left_out, warnings=warnings)


@router.get("/schema", tags=["jobs"])
def get_spec_schema() -> dict[str, Any]:
    """Return the spec's JSON Schema. Its `x-restore` lists what a restore cannot change."""
    return spec_schema() | {"x-restore": FIXED_PLACES}
