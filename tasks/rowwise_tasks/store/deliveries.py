"""The outbox of webhook messages.

A message is stored in the transaction that ends its job or sweep, so no kill can come between the
two. The webhooks are listed in SQL too, since the process that ends a job may not have the setting.
"""

import hashlib
from datetime import UTC, datetime
from urllib.parse import urlsplit

from sqlalchemy import Select, delete, select
from sqlalchemy.orm import Session

from rowwise_tasks.errors import Conflict, NotFound
from rowwise_tasks.store.clock import Now, read_clock
from rowwise_tasks.store.schema import Delivery, Json, Webhook, new_id

_HOUR = 3600
RETRY_SECONDS = 5, 30, 300, 1800, *(hours * _HOUR for hours in (2, 5, 10, 14, 20, 24))
"""The pause after each failed attempt. Together they last a little over three days."""
_KEPT_SECONDS = 30 * 24 * _HOUR


def id_of(url: str) -> str:
    """Return the id of the webhook at a URL."""
    return hashlib.sha256(url.encode()).hexdigest()


def register(session: Session, url: str) -> None:
    """Have messages stored for a URL, from now until 30 days after the last such call."""
    parts = urlsplit(url)
    origin = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"
    session.merge(Webhook(id=id_of(url), origin=origin, seen_at=read_clock(session)))


def add(session: Session, event: str, data: Json) -> None:
    """Store a message about an event, such as `job.failed`, for each webhook."""
    for webhook_id in session.scalars(select(Webhook.id)).all():
        time = datetime.fromtimestamp(read_clock(session), UTC).isoformat()
        payload = {"type": event, "timestamp": time, "data": data}
        session.add(Delivery(id=new_id("msg"), webhook_id=webhook_id, payload=payload))


def due(url: str) -> Select[Delivery]:
    """Return the query for the message that has been due longest at a URL."""
    waiting = select(Delivery).where(Delivery.webhook_id == id_of(url), Delivery.due_at <= Now())
    return waiting.order_by(Delivery.due_at).limit(1)


def claim(session: Session, url: str, seconds: float) -> Delivery | None:
    """Begin an attempt at a due message. With no outcome recorded, it is due again in `seconds`."""
    if delivery := session.scalar(due(url).with_for_update(skip_locked=True)):
        delivery.attempts += 1
        delivery.due_at = read_clock(session) + seconds
    return delivery


def record(session: Session, delivery_id: str, error: str | None) -> None:
    """Record an attempt's outcome: None if the message arrived, or else why it did not."""
    delivery = session.get(Delivery, delivery_id, with_for_update=True)
    if delivery is None or delivery.status == "delivered":
        return
    delivery.error = error
    if error and delivery.attempts <= len(RETRY_SECONDS):
        delivery.due_at = read_clock(session) + RETRY_SECONDS[delivery.attempts - 1]
    else:
        delivery.status, delivery.due_at = "failed" if error else "delivered", None


def retry(session: Session, delivery_id: str) -> Delivery:
    """Make a message that has not arrived due at once. One that had failed gets one attempt."""
    if (delivery := session.get(Delivery, delivery_id, with_for_update=True)) is None:
        raise NotFound(f"There is no webhook message {delivery_id!r}.")
    if delivery.status == "delivered":
        raise Conflict("The message has been delivered, so there is nothing to retry.")
    delivery.status, delivery.due_at = "pending", read_clock(session)
    return delivery


def forget_old(session: Session) -> None:
    """Delete settled messages after 30 days, and URLs that no process has registered in as long."""
    long_ago = read_clock(session) - _KEPT_SECONDS
    session.execute(delete(Webhook).where(Webhook.seen_at < long_ago))
    is_settled = Delivery.status != "pending"
    session.execute(delete(Delivery).where(is_settled, Delivery.created_at < long_ago))
