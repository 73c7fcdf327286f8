"""The commands that look after API keys and webhooks."""

from enum import StrEnum
from itertools import islice
from typing import Annotated

import typer

from rowwise_app.cli import arguments as flags
from rowwise_app.cli import reports
from rowwise_app.cli.connecting import connect
from rowwise_app.client.progress import say

keys = typer.Typer(help="Make, list and revoke API keys.", no_args_is_help=True)
webhooks = typer.Typer(help="List and retry the messages to webhooks.", no_args_is_help=True)
Name = Annotated[str, typer.Argument(help="Whose key it is: a person or an application.")]


class Role(StrEnum):
    """The choices of `--role`."""

    predict = "predict"
    read = "read"
    train = "train"
    admin = "admin"


@keys.command("create")
def create_key(
    name: Name,
    role: Annotated[
        Role, typer.Option(help="predict, read, train or admin. Each includes those before it.")
    ],
    as_json: flags.AsJson = False,
) -> None:
    """Make an API key, and print its secret, which cannot be shown again."""
    with connect() as client:
        key = client.create_key(name, role.value)
    for warning in key["warnings"]:
        say(f"Warning: {warning}")
    say(f"Made the {role} key {name}. Keep its secret now, as it cannot be shown again.")
    reports.show(key, as_json, [key["secret"]])


@keys.command("list")
def list_keys(as_json: flags.AsJson = False) -> None:
    """List the API keys, without their secrets."""
    with connect() as client:
        listed = list(client.keys())
    rows = (
        [x["name"], x["role"], x["created_by"] or "", reports.minute(x["created_at"])]
        for x in listed
    )
    lines = reports.table(["Name", "Role", "Made by", "Made"], rows)[1:]
    reports.show(listed, as_json, lines or ["No keys."])


@keys.command("revoke")
def revoke_key(name: Name, as_json: flags.AsJson = False) -> None:
    """Revoke an API key. Its next request is refused."""
    with connect() as client:
        client.revoke_key(name)
    reports.show({"revoked": name}, as_json, [f"Revoked {name}."])


@webhooks.command("list")
def list_deliveries(
    status: Annotated[str | None, typer.Option(help="pending, delivered or failed.")] = None,
    limit: Annotated[int, typer.Option(min=0, help="The most to list. 0 lists all.")] = 20,
    as_json: flags.AsJson = False,
) -> None:
    """List the webhook messages, newest first."""
    with connect() as client:
        listed = list(islice(client.deliveries(status), limit or None))
    rows = (
        [
            *(x["id"], x["payload"]["type"], x["payload"]["data"]["name"], x["origin"]),
            *(x["status"], x["attempts"], x["error"] or ""),
        ]
        for x in listed
    )
    lines = reports.table(["Id", "Event", "Of", "To", "Status", "Attempts", "Error"], rows)[1:]
    reports.show(listed, as_json, lines or ["No messages."])


@webhooks.command("retry")
def retry_delivery(
    id_: Annotated[str, typer.Argument(metavar="ID", help="The message's id.")],
    as_json: flags.AsJson = False,
) -> None:
    """Have a pending or failed message sent again at once."""
    with connect() as client:
        reports.show(client.retry_delivery(id_), as_json, [f"{id_} will be sent again."])
