"""Routes for uploaded data sets."""

from typing import Annotated

from fastapi import APIRouter, File, Query, UploadFile
from sqlalchemy import select

from rowwise.settings.faults import Fault
from rowwise_app.api import views
from rowwise_app.api.bodies import LimitedRoute
from rowwise_app.api.parameters import AfterId, Id, Limit, TheService, page
from rowwise_app.api.roles import TheCaller
from rowwise_tasks.data import sample
from rowwise_tasks.data.sources import Upload
from rowwise_tasks.errors import Invalid
from rowwise_tasks.spec.data import Format
from rowwise_tasks.store import datasets
from rowwise_tasks.store.schema import Dataset
from rowwise_tasks.worker import recovery

router = APIRouter(prefix="/v1/datasets", tags=["data sets"], route_class=LimitedRoute)


@router.post("", status_code=201)
def upload_dataset(
    service: TheService,
    caller: TheCaller,
    file: Annotated[UploadFile, File(description="The data file.")],
) -> views.Dataset:
    """Store a file as it is. A job's spec says how to read it."""
    if not file.size:
        raise Invalid([Fault(("file",), "The file is empty. Upload one with a header and rows.")])
    name = "".join(filter(str.isprintable, file.filename or "")) or "data.csv"
    return views.Dataset.model_validate(
        datasets.save(service.database, name, file.file, caller.name)
    )


@router.get("")
def list_datasets(
    service: TheService,
    after: AfterId = None,
    limit: Limit = 100,
    sha256: Annotated[str | None, Query(pattern="^[0-9a-f]{64}$")] = None,
) -> views.Page[views.Dataset]:
    """List the data sets, newest first. `sha256` selects those with that content."""
    with service.database.read() as session:
        view = views.Dataset.model_validate
        query = select(Dataset).filter_by(sha256=sha256) if sha256 else select(Dataset)
        return page(session, query, Dataset.id, after, limit, view, descending=True)


@router.get("/{dataset_id}")
def get_dataset(service: TheService, dataset_id: Id) -> views.DatasetWithRows:
    """Return a data set with its header and first rows."""
    with service.database.read() as session:
        dataset = datasets.get(session, dataset_id)
    preview = sample.preview(Upload(service.database, dataset), Format(**dataset.format))
    fields = views.Dataset.model_validate(dataset).model_dump()
    return views.DatasetWithRows(**fields, **preview._asdict())


@router.put("/{dataset_id}/format")
def set_dataset_format(service: TheService, dataset_id: Id, request: Format) -> views.Dataset:
    """Store how a data set's preview, columns and suggestions read it. A job follows its spec."""
    with service.database.write() as session:
        dataset = datasets.get(session, dataset_id, lock=True)
        dataset.format = request.model_dump(exclude_defaults=True)
        return views.Dataset.model_validate(dataset)


@router.delete("/{dataset_id}", status_code=204)
def delete_dataset(service: TheService, caller: TheCaller, dataset_id: Id) -> None:
    """Delete a data set. 409 while any job names it, as an ended job needs it to be restored."""
    with service.database.write() as session:
        caller.require_own(datasets.get(session, dataset_id).created_by)
        datasets.delete(session, dataset_id)
    recovery.free_storage(service)
