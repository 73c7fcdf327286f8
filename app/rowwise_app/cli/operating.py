"""The commands that run and check the service."""

import json
import logging
import re
import signal
from contextlib import suppress
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from rowwise_app.cli import connecting
from rowwise_app.client.progress import say
from rowwise_tasks.errors import Refusal

DeviceOption = Annotated[
    str | None, typer.Option(help="The one device to use, such as 1. By default, all.")
]


class Accelerator(StrEnum):
    """The choices of `--accelerator`."""

    cpu = "cpu"
    gpu = "gpu"
    tpu = "tpu"


class Role(StrEnum):
    """The roles of a process in a parameter-server cluster."""

    ps = "ps"
    worker = "worker"


def serve(
    host: Annotated[
        str, typer.Option(help="The address to listen on. Any but loopback needs a token.")
    ] = "127.0.0.1",
    port: Annotated[
        int, typer.Option(min=0, max=65535, help="The port. 0 takes a free one.")
    ] = 8000,
    workers: Annotated[
        int | None,
        typer.Option(
            min=0, help="How many cpu workers to start. By default 1, and 0 runs the API alone."
        ),
    ] = None,
    model: Annotated[
        list[str] | None,
        typer.Option(
            metavar="[NAME=]FILE",
            help="Serve only this downloaded model, with no database or worker. Its name is by "
            "default the file's, less the extension. Repeat it for several.",
        ),
    ] = None,
) -> None:
    """Run the API, the dashboard and local workers, or serve model files."""
    from rowwise_app import server

    if model and workers:
        raise Refusal("A server of model files trains nothing. Remove --workers, or --model.")
    logging.basicConfig(format="%(levelname)s: %(message)s")
    logging.getLogger("rowwise_app").setLevel(logging.INFO)
    # Uvicorn raises the signal again once it has stopped, and the workers must still be waited for.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        if model:
            server.serve_files(connecting.settings(), host, port, _files_by_name(model))
        else:
            server.serve(connecting.settings(), host, port, 1 if workers is None else workers)


def _files_by_name(given: list[str]) -> dict[str, Path]:
    """Read the `--model` flags."""
    files: dict[str, Path] = {}
    for text in given:
        name, has_name, rest = text.partition("=")
        if not has_name or Path(text).is_file():
            name, rest = Path(text).stem, text
        if not re.fullmatch(r"\w[\w.-]{0,99}", name):
            raise Refusal(f"{name!r} cannot be a model's name. Give one, as in --model shop=FILE.")
        if name in files:
            raise Refusal(f"Two files would be named {name!r}. Name them, as in --model shop=FILE.")
        files[name] = Path(rest).expanduser()
    return files


def worker(
    accelerator: Annotated[Accelerator, typer.Option(help="The queue to serve.")] = Accelerator.cpu,
    device: DeviceOption = None,
) -> None:
    """Run one worker, which trains one job at a time."""
    from rowwise_tasks.jobs.service import Service
    from rowwise_tasks.worker.hardware import Hardware
    from rowwise_tasks.worker.main import work

    hardware = Hardware.parse(accelerator.value, device)
    work(Service.open(connecting.settings()), hardware, "INFO")


def node(
    role: Annotated[Role, typer.Argument(help="A parameter server, or a worker that computes.")],
    index: Annotated[
        int, typer.Argument(min=0, help="Its position in the cluster's list for that role.")
    ],
    accelerator: Annotated[
        Accelerator, typer.Option(help="The kind of device that a worker computes on.")
    ] = Accelerator.cpu,
    device: DeviceOption = None,
) -> None:
    """Run one process of the cluster in ROWWISE_CLUSTER. Use a private network."""
    from rowwise_tasks.training.runtimes.tensorflow.parameter_servers.nodes import run_node
    from rowwise_tasks.worker.hardware import Hardware

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        run_node(
            connecting.settings(), role.value, index, Hardware.parse(accelerator.value, device), say
        )


def doctor(
    as_json: Annotated[bool, typer.Option("--json", help="Print the findings as JSON.")] = False,
) -> None:
    """Check the installation, database and broker, and test the optimizers on each device."""
    from rowwise_tasks.worker.doctor import examine

    findings = []
    for finding in examine(connecting.settings(warns=False)):
        findings.append(finding._asdict())
        if not as_json:
            typer.echo(f"{finding.status:<7} {finding.subject}: {finding.detail}")
    if as_json:
        typer.echo(json.dumps(findings, indent=2))
    raise typer.Exit(int(any(each["status"] == "failed" for each in findings)))


def migrate() -> None:
    """Create or upgrade the database's schema, as serve and worker do when they start."""
    from rowwise_tasks.jobs.service import Service

    typer.echo(f"{Service.open(connecting.settings()).database.name} is up to date.")


COMMANDS = serve, worker, node, doctor, migrate
