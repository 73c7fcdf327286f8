"""The client's methods for API keys and webhooks."""

from collections.abc import Iterator

from rowwise_app.client.answers import Caller, Delivery, Key, NewKey, Role
from rowwise_app.client.paths import path_of
from rowwise_app.client.transport import Transport


class TeamCalls:
    """The part of `Client` that looks after API keys and webhooks. Most of it needs an admin."""

    _transport: Transport

    def me(self) -> Caller:
        """Return the name and the role of this client's API key.

        Example:
            >>> client.me()["role"]
            'admin'
        """
        return self._transport.call("GET", "/v1/me")

    def create_key(self, name: str, role: Role) -> NewKey:
        """Make an API key, and return it with its `secret`, which cannot be shown again.

        This request is never retried.

        Args:
            name: Whose it is: a person or an application. Jobs and model names record it.
            role: `predict`, `read`, `train` or `admin`. Each includes those before it.

        Example:
            >>> client.create_key("shop-web", "predict")["secret"]
            'rowwise_key_...'
        """
        return self._transport.once("POST", "/v1/keys", json={"name": name, "role": role})

    def keys(self) -> Iterator[Key]:
        """Iterate over the API keys, without their secrets, in alphabetical order.

        Example:
            >>> _ = client.create_key("analyst", "read")
            >>> {key["name"]: key["role"] for key in client.keys()}["analyst"]
            'read'
        """
        return self._transport.pages("/v1/keys")

    def revoke_key(self, name: str) -> None:
        """Revoke an API key. Its next request is refused.

        Args:
            name: The key's name.

        Example:
            >>> client.revoke_key(client.create_key("visitor", "read")["name"])
        """
        self._transport.delete(path_of("keys", name))

    def deliveries(self, status: str | None = None) -> Iterator[Delivery]:
        """Iterate over the webhook messages of the last 30 days, newest first.

        Args:
            status: `pending`, `delivered` or `failed`, to get only those.

        Example:
            >>> [each["error"] for each in client.deliveries("failed")]
            []
        """
        return self._transport.pages("/v1/deliveries", status=status)

    def retry_delivery(self, delivery_id: str) -> Delivery:
        """Have a pending or failed webhook message sent again at once, and return it.

        Args:
            delivery_id: The message's `id`.

        Example:
            >>> for each in client.deliveries("failed"):
            ...     client.retry_delivery(each["id"])
        """
        return self._transport.call("POST", path_of("deliveries", delivery_id, "retry"))
