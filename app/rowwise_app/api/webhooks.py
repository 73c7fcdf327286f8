"""Routes that list and retry the messages to webhooks."""

from datetime import datetime
from typing import Any

from fastapi import APIRouter
from pydantic import AliasPath, Field
from sqlalchemy import select

from rowwise_app.api import views
from rowwise_app.api.parameters import AfterId, Id, Limit, TheService, page
from rowwise_tasks.store import deliveries, schema

router = APIRouter(prefix="/v1/deliveries", tags=["webhooks"])


class Delivery(views.View, validate_by_name=True):
    """One message to one webhook."""

    id: str = Field(description="The message's `webhook-id`.")
    origin: str = Field(
        validation_alias=AliasPath("webhook", "origin"),
        description="The scheme, host and port that it goes to.",
    )
    payload: dict[str, Any]
    status: schema.DeliveryStatus
    attempts: int
    due_at: datetime | None = Field(description="When it is next sent, while it is pending.")
    error: str | None = Field(description="Why the last attempt failed.")
    created_at: datetime


@router.get("")
def list_deliveries(
    service: TheService,
    status: schema.DeliveryStatus | None = None,
    after: AfterId = None,
    limit: Limit = 100,
) -> views.Page[Delivery]:
    """List the webhook messages of the last 30 days, newest first."""
    query = select(schema.Delivery).filter_by(**{"status": status} if status else {})
    with service.database.read() as session:
        view = Delivery.model_validate
        return page(session, query, schema.Delivery.id, after, limit, view, descending=True)


@router.post("/{delivery_id}/retry")
def retry_delivery(service: TheService, delivery_id: Id) -> Delivery:
    """Send a pending or failed message again at once."""
    with service.database.write() as session:
        return Delivery.model_validate(deliveries.retry(session, delivery_id))
