"""The `Service`, which holds what the API and the workers both need."""

from dataclasses import dataclass
from typing import Self

from rowwise_tasks.config import Config
from rowwise_tasks.data.sources import Sources
from rowwise_tasks.errors import Refusal
from rowwise_tasks.jobs.broker import Broker
from rowwise_tasks.store.database import Database


@dataclass(frozen=True)
class Service:
    """The settings, the database and the broker of one process."""

    config: Config
    database: Database
    broker: Broker

    @classmethod
    def open(cls, config: Config) -> Self:
        """Connect to the database and the broker, and create or upgrade the schema."""
        try:
            config.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise Refusal(f"ROWWISE_HOME must be a folder that we can write to: {error}") from None
        database = Database(config.database, config.lease_seconds)
        database.upgrade()
        return cls(config, database, Broker(config))

    @property
    def sources(self) -> Sources:
        """The uploads and files that this process can read."""
        return Sources(self.database, self.config)

    def announce(self) -> None:
        """Wake the workers for each queued job that needs a message."""
        self.broker.announce(self.database)
