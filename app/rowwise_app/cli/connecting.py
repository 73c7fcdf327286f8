"""How a command finds its service: at ROWWISE_URL, or else one of its own while it runs."""

from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any

from rowwise_app.client import Client
from rowwise_app.client.progress import say

if TYPE_CHECKING:
    from rowwise_tasks.config import Config

_RETRY_SECONDS = 4


def settings(warns: bool = True) -> "Config":
    from rowwise_tasks.config import Config

    for name in Config.unknown_variables():
        say(f"Warning: {name} is no setting of this release, and has no effect.")
    config = Config.load()
    for _, caution in config.cautions() if warns else ():
        say(f"Warning: {caution}")
    return config


def is_embedded() -> bool:
    from rowwise_tasks.config import Config

    return Config.load().url is None


def connect(workers: int = 0, accelerator: Any = "cpu") -> AbstractContextManager[Client]:
    """`accelerator` may come from a spec that is not validated yet."""
    if (config := settings()).url:
        return Client(str(config.url), config.token, _RETRY_SECONDS)
    from rowwise_app.server import embedded

    return embedded(config, workers, accelerator if accelerator in ("gpu", "tpu") else "cpu")
