"""The service's settings, from `ROWWISE_*` environment variables."""

import base64
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args
from urllib.parse import parse_qs, quote, unquote, urlsplit

import platformdirs
from pydantic import (
    AfterValidator,
    BaseModel,
    ByteSize,
    Field,
    HttpUrl,
    SecretStr,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)
from pydantic_core import ErrorDetails
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from rowwise_tasks.errors import Refusal
from rowwise_tasks.machine import usable_memory

_PREFIX = "ROWWISE_"

Backend = Literal["tensorflow", "jax"]
Accelerator = Literal["cpu", "gpu", "tpu"]
ACCELERATORS: tuple[str, ...] = get_args(Accelerator)


def host_and_port(address: str) -> tuple[str, int]:
    """Split `host:port` into its parts, or raise ValueError."""
    parts = urlsplit(f"//{address}")
    if not parts.hostname or not parts.port or parts.netloc != address:
        raise ValueError(f"{address!r} is no host:port. Write it as in 10.0.0.5:2222")
    return parts.hostname, parts.port


Addresses = list[Annotated[str, AfterValidator(lambda address: host_and_port(address) and address)]]


class ClusterSpec(BaseModel, extra="forbid", frozen=True):
    """Where the processes of a parameter-server cluster listen, in TensorFlow's own form."""

    chief: Addresses = Field(min_length=1, max_length=1)
    """The trainer's address, at which the other processes reach it."""
    worker: Addresses = Field(min_length=1)
    """The addresses of the processes that compute gradients."""
    ps: Addresses = Field(min_length=1)
    """The addresses of the parameter servers."""

    @model_validator(mode="after")
    def _no_address_twice(self) -> Self:
        addresses = [*self.chief, *self.worker, *self.ps]
        if len(set(addresses)) < len(addresses):
            raise ValueError("each process needs an address of its own")
        return self


class Config(BaseSettings):
    """The service's settings. Each field is read from `ROWWISE_` plus its name in capitals."""

    model_config = SettingsConfigDict(
        env_prefix=_PREFIX, env_ignore_empty=True, frozen=True, use_attribute_docstrings=True
    )

    home: Path = Field(default_factory=lambda: platformdirs.user_data_path("rowwise"))
    """The folder for the SQLite files, and for `cache/` and `compiled/`, which may be deleted when
    no job is starting. By default the platform's user data folder."""
    url: HttpUrl | None = None
    """The address of the service that commands and the client call. If it is not set, a command
    starts a service of its own."""
    database_url: SecretStr | None = None
    """The database, such as `postgresql://user@host/name`. By default SQLite in the home folder."""
    broker_url: SecretStr | None = None
    """The message broker: `redis://...` or `amqp://...`, or with TLS `rediss://...` or
    `amqps://...`. By default a second SQLite file."""
    api_token: SecretStr | None = None
    """For a service, the admin's bearer token, which turns access control on. It needs one to
    listen beyond loopback. For a command or the client, that token or an API key."""
    webhook_urls: Annotated[tuple[str, ...], NoDecode] = Field(default=(), repr=False)
    """The URLs to tell when a job or a sweep ends, separated by commas or as a JSON list."""
    webhook_secret: SecretStr | None = Field(default=None, validate_default=True)
    """The secret that signs those messages: `whsec_`, and then 24 to 64 random bytes in Base64."""
    lease_seconds: float = Field(default=30, gt=0, allow_inf_nan=False)
    """How long a worker may be silent before its job goes back to the queue."""
    memory_limit: ByteSize = Field(default_factory=lambda: ByteSize(usable_memory()), gt=0)
    """The most memory that one job may need, in bytes or as in `8GB`. By default this machine's
    memory, or its container's limit."""
    upload_limit: ByteSize = Field(default_factory=lambda: ByteSize(64 << 30), gt=0)
    """The size of the largest upload, in bytes or as in `8GB`. By default 64 GiB."""
    queue_limit: int = Field(default=20_000, gt=0)
    """The most jobs that may wait in the queue."""
    retry_limit: int = Field(default=3, ge=0)
    """How many times a job that died is retried. Each new checkpoint resets the count."""
    model_memory: ByteSize | None = Field(default=None, gt=0)
    """The most memory for the models that the predictor keeps loaded, in bytes or as in `8GB`. By
    default half of `ROWWISE_MEMORY_LIMIT`."""
    predict_timeout: float = Field(default=120, gt=0, allow_inf_nan=False)
    """The most seconds that a request may wait for the predictor to start on it, or to go on."""
    predict_queue_limit: int = Field(default=1000, gt=0)
    """The most requests that may wait for the predictor."""
    data_roots: Annotated[tuple[str, ...], NoDecode] = Field(default=(), repr=False)
    """The folders and URLs that a spec may read under, separated by commas or as a JSON list."""
    backend: Backend | None = None
    """The runtime of trainers and of the predictor: `tensorflow` or `jax`. By default JAX for a GPU
    or TPU that it sees, else TensorFlow, else whichever is installed."""
    builders: Path | None = None
    """A folder of Python files, each of which is a builder of a Keras model under its file's name.
    For a command's own service, the default is `builders/` in the home folder."""
    cluster: Annotated[ClusterSpec | None, NoDecode] = None
    """A worker's parameter-server cluster, as JSON with the lists `chief`, `worker` and `ps`."""

    @field_validator("cluster", mode="before")
    @classmethod
    def _parse_cluster(cls, given: Any) -> Any:
        return ClusterSpec.model_validate_json(given) if isinstance(given, str) else given

    @field_validator("webhook_urls", mode="before")
    @classmethod
    def _list_urls(cls, given: Any) -> Any:
        if isinstance(given, str) and not given.lstrip().startswith("["):
            return given.replace(",", " ").split()
        return json.loads(given) if isinstance(given, str) else given

    @field_validator("webhook_urls")
    @classmethod
    def _check_urls(cls, urls: tuple[str, ...]) -> tuple[str, ...]:
        try:
            return tuple(dict.fromkeys(str(HttpUrl(url)) for url in urls))
        except ValidationError:
            raise ValueError(
                "each must be a URL that begins with https:// or http://. If one has a comma, give "
                "them as a JSON list"
            ) from None

    @field_validator("webhook_secret")
    @classmethod
    def _check_secret(cls, secret: SecretStr | None, info: ValidationInfo) -> SecretStr | None:
        if (secret or info.data.get("webhook_urls")) and not 24 <= len(_key_in(secret)) <= 64:
            raise ValueError(
                "webhooks need a secret of 24 to 64 bytes. Make one with: echo whsec_$(openssl "
                "rand -base64 32)"
            )
        return secret

    @field_validator("data_roots", mode="before")
    @classmethod
    def _list_roots(cls, given: Any) -> Any:
        if not isinstance(given, str):
            return given
        if given.lstrip().startswith("["):
            return json.loads(given)
        parts = (p.strip() for p in given.split(","))
        return [
            root for p in parts for root in ([p] if "://" in p else p.split(os.pathsep)) if root
        ]

    @field_validator("data_roots")
    @classmethod
    def _absolute_roots(cls, roots: tuple[str, ...]) -> tuple[str, ...]:
        if "" in roots:
            raise ValueError("a root must not be blank. Remove the empty entry")
        return tuple(r if "://" in r else str(Path(r).expanduser().absolute()) for r in roots)

    @classmethod
    def load(cls) -> Self:
        """Read the settings from the environment, or raise a `Refusal` that names the bad ones."""
        try:
            return cls()
        except ValidationError as error:
            raise Refusal(" ".join(map(_describe, error.errors()))) from None

    @classmethod
    def unknown_variables(cls) -> list[str]:
        """Return the `ROWWISE_*` variables in the environment that are not settings."""
        known = {f"{_PREFIX}{field.upper()}" for field in cls.model_fields}
        return sorted(n for n in os.environ if n.startswith(_PREFIX) and n not in known)

    @property
    def folder(self) -> Path:
        """The home folder, as an absolute path."""
        return self.home.expanduser().absolute()

    @property
    def database(self) -> str:
        """The database's URL, with any password."""
        return _secret_value(self.database_url) or f"sqlite:///{self._in_url('rowwise.sqlite')}"

    @property
    def broker(self) -> str:
        """The broker's URL, with any password."""
        return _secret_value(self.broker_url) or f"sqla+sqlite:///{self._in_url('broker.sqlite')}"

    @property
    def token(self) -> str | None:
        """The API token as plain text, if there is one."""
        return _secret_value(self.api_token)

    @property
    def webhook_key(self) -> bytes:
        """The bytes of the webhooks' secret."""
        return _key_in(self.webhook_secret)

    def warnings(self) -> Iterator[tuple[str, str]]:
        """Yield a subject and a warning for each setting that works but is likely a mistake."""
        scheme, query = self.broker.partition("://")[0], parse_qs(self.broker.partition("?")[2])
        is_checked = query.get("ssl_cert_reqs", [""])[-1] in ("required", "CERT_REQUIRED")
        if scheme in ("rediss", "amqps") and not is_checked:
            yield (
                "broker",
                f"ROWWISE_BROKER_URL is {scheme}://, which by itself checks no certificate, so "
                "anyone on the way could pose as the broker. Add ?ssl_cert_reqs=required to it, "
                "and &ssl_ca_certs=FILE for an authority of your own.",
            )
        if self.webhook_secret and not self.webhook_urls:
            yield "webhooks", "ROWWISE_WEBHOOK_SECRET has no effect without ROWWISE_WEBHOOK_URLS."
        own = self.folder / "rowwise.sqlite"
        moved = Path(unquote(str(own).partition("?")[0]))
        if self.database_url is None and moved != own and moved.is_file():
            yield (
                "home",
                f"Earlier releases read ROWWISE_HOME as a part of a URL, and kept the database at "
                f"{moved}. If that is yours, stop the service and move it to {own}, or set "
                f"ROWWISE_DATABASE_URL to sqlite:///{quote(str(moved))}.",
            )

    def _in_url(self, name: str) -> str:
        return quote(str(self.folder / name))

    def environment(self) -> dict[str, str]:
        """Return the environment in which a child process loads the settings that it needs."""
        values = {
            "HOME": self.folder,
            "DATABASE_URL": self.database,
            "BROKER_URL": self.broker,
            "LEASE_SECONDS": self.lease_seconds,
            "MEMORY_LIMIT": int(self.memory_limit),
            "MODEL_MEMORY": int(self.model_memory or 0) or "",
            "RETRY_LIMIT": self.retry_limit,
            "DATA_ROOTS": json.dumps(self.data_roots),
            "BACKEND": self.backend or "",
            "BUILDERS": self.builders or "",
            "CLUSTER": self.cluster.model_dump_json() if self.cluster else "",
        }
        others = {name: value for name, value in os.environ.items() if not name.startswith(_PREFIX)}
        return others | {f"{_PREFIX}{name}": str(value) for name, value in values.items()}


def _describe(details: ErrorDetails) -> str:
    name, *inner = map(str, details["loc"])
    message = details["msg"].removeprefix("Value error, ")
    return f"{' '.join([_PREFIX + name.upper(), *inner])}: {message}."


def _secret_value(secret: SecretStr | None) -> str | None:
    return None if secret is None else secret.get_secret_value()


def _key_in(secret: SecretStr | None) -> bytes:
    """Decode a webhook secret. One that is missing or malformed has no bytes."""
    try:
        return base64.b64decode((_secret_value(secret) or "").removeprefix("whsec_"), validate=True)
    except ValueError:
        return b""
