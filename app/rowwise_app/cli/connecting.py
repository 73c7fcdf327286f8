"""Connects a command to the service at ROWWISE_URL, or else to one embedded in the command."""

from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any

from rowwise_app.client import Client
from rowwise_app.client.progress import say

if TYPE_CHECKING:
    from rowwise_tasks.config import Config

_RETRY_SECONDS = 4


def settings(warns: bool = True) -> "Config":
    """Load the settings, and warn of unknown variables and, with `warns`, of doubtful values."""
    from rowwise_tasks.config import Config

    for name in Config.unknown_variables():
        say(
            f"Warning: {name} is no setting of this release, and has no effect. Check its spelling."
        )
    config = Config.load()
    for _, warning in config.warnings() if warns else ():
        say(f"Warning: {warning}")
    return config


def is_embedded() -> bool:
    """Return whether commands start a service of their own, as ROWWISE_URL is not set."""
    from rowwise_tasks.config import Config

    return Config.load().url is None


def connect(workers: int = 0, accelerator: Any = "cpu") -> AbstractContextManager[Client]:
    """Return a client of the command's service, as a context manager.

    Args:
        workers: How many workers an embedded service starts.
        accelerator: Their kind of device. It may come from a spec that is not validated yet, so an
            unknown value counts as `cpu`.
    """
    if (config := settings()).url:
        return Client(str(config.url), config.token, _RETRY_SECONDS)
    from rowwise_app.cli import local_builders
    from rowwise_app.server import embedded

    return embedded(local_builders.enable(config), workers, _known_or_cpu(accelerator))


def start_workers(client: Client, workers: int, accelerator: Any) -> None:
    """Add workers to an embedded service, for a command that first had to look up the accelerator.

    A service at ROWWISE_URL has its own workers, so this does nothing there.
    """
    if hasattr(client, "start_workers"):  # `isinstance` would have to import the whole server.
        client.start_workers(workers, _known_or_cpu(accelerator))


def _known_or_cpu(accelerator: Any) -> str:
    return accelerator if accelerator in ("gpu", "tpu") else "cpu"
